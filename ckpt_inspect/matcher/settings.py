"""The matcher's weights, thresholds and limits, by stage."""

MOSTLY = 0.9  # the share that counts as nearly all

# ---- parse
THINNED_TENSORS = 5000  # from here on, only the first members of a long series are matched
THINNED_MEMBERS = 16  # what counts as long
SHORTEST_SERIES = 6  # fewer numbered layers are told apart by their numbers, as fc1 and fc2 are
PREFIX_DEPTH = 3  # the leading segments of a path that can hold a version or a repeated prefix
NAMELESS_GROUPED = 0.2  # of the other side's layers, that must hold several tensors to be followed
NAMELESS_KNOWN = 0.25  # a side is nameless if a smaller share of its last names is known
MOST_SIBLINGS = 16  # a module with more kernels is a flat list, not a block
MOST_BLOCK_NORMS = 4  # with more norms, their order of execution cannot be read from the names
ONE_WIDTH = 0.8  # of the norms' channels, for a model to have one hidden width
LARGEST_KERNEL = 32  # a longer axis of a convolution holds channels
SMALLEST_HEAD = 8  # a shorter axis of an attention kernel is a convolution's window
MOST_FUSED_PARTS = 6  # more are too many combinations to try
MOST_FUSION_SIBLINGS = 9  # a larger module is searched in windows of MOST_FUSED_PARTS
MOST_FUSION_WINDOWS = 60  # for each module; bounds the time
MOST_FUSION_REPEATS = 300  # of one layer, that are searched for siblings; bounds the time

# ---- assign: a pair's score is the weighted sum of its evidence, each from 0 to 1
NAME = 3.0  # words in common
SAME_PATH = 4.0  # the same path, times the squared share of layers that have such a partner
NUMBER = 1.2  # the same place among its repeats
SAME_INDEX = 1.0  # of NUMBER, when one side has fewer repeats but numbers them alike
SAME_FAMILY_SIZE = 0.3  # of NUMBER, when the model has as many of both kinds of layer
SAME_RANK = 0.2  # of NUMBER, when it has fewer and numbers them otherwise
ORDER = 1.5  # lies on the best alignment of the two sequences of layers
ORDER_IN_SERIES = 4.0  # the same, for a layer whose name is little but a running number
FIT = 2.0  # the same tensors, in the expected layout
CONTEXT = 2.5  # its neighbours are paired with the other's neighbours
STEP = 0.5  # the layers before, or after, are a pair
OWN_KERNEL = 3.0  # two batch norms whose kernels are a pair; half counts against other norms
RENAMING = 1.5  # other layers are renamed in the same way
PINNED = 5.0  # the user has paired the two blocks, or the two kinds of layer
PINNED_PAIR = 2  # of PINNED, in addition, for the very pair that the user gave
CONFLICT = 2.0  # subtracted when the words exclude each other, such as q and k
OTHER_TASK = 0.7  # subtracted when only one of the two is made for a certain task
NEARNESS = 0.2  # breaks ties in favour of keeping the order

LEAST_SCORE = 2.6  # below this, both layers stay without a partner
LEAST_SAME_PATHS = 0.3  # if a smaller share of layers has equal paths, they are chance
RESIZED_SHARE = 0.3  # of layers with one name and two sizes, from which a model counts as resized
TEMPERATURES = (0.7, 0.5, 0.35, 0.25)  # of the soft assignment, one for each round
SINKHORN_STEPS = 12
LEAST_PROBABILITY = 1e-4  # smaller entries of the soft assignment count as 0
REORDERING_LOSS = 1.0  # the score that a pair may lose to put its repeats in order
CHOSEN_BONUS = 0.3  # when solving again without one kind of evidence: a tie changes nothing
MOST_TASK_ROUNDS = 4  # of removing chance pairs with a pretraining head, and solving again
MODULE_FALLOFF = 1.5  # a neighbour's weight falls with this power of their module's size
NEIGHBOURS = (0.3, 0.1, 0.05)  # the weights of the layers 1, 2 and 3 steps away
GUESSED_ORDER = 0.3  # of NEIGHBOURS, when the order comes from the names

# How much one word in common says. Any other word counts 1.
GENERIC_WORD = 0.25
LOOSE_WORD = 0.6
ROLE_WORD = 1.5  # what a layer does, worked out from its place: is_q, norm_2
OWN_NAME = 0.5
OWN_NUMBER = 0.5
ONE_SIDED_WORD = 0.3  # a word that the other side never uses
NAME_SMOOTHING = 0.3  # added to a name's weight, so that one weak word is no perfect match
SHORTEST_STEM = 3  # letters that an abbreviation must have: `off` for `offset`
STEM = 5  # letters that two forms of a word must share: `guidance` and `guided`

# Factors of a pair's fit, which is 1 for the same tensors in the expected layout.
FIT_MISSING_PARAMS = 0.3  # the most that is lost for tensors on one side only, such as a bias
FIT_OTHER_PARAMS = 0.4  # only one side has running statistics, or they share no tensor
FIT_OTHER_VECTOR = 0.7  # vectors of different rank, or a bare scale and a norm
FIT_VECTOR_AS_KERNEL = 0.3  # a lone vector, and a kernel with one input or output
FIT_DENSE_AS_CONV = 0.9  # a dense layer is often written as a 1x1 convolution
FIT_OTHER_KIND = 0.7  # an embedding table and a kernel
FIT_PERMUTED = 0.6  # no kernel, and the same axes in another order
FIT_OTHER_WINDOW = 0.3  # the same sizes, split otherwise between channels and window
FIT_TRANSPOSED = 0.5  # inputs and outputs swapped, where nothing fixes the layout

# Aligning the two sequences of layers.
SORTED_FALLS = 0.03  # a file counts as sorted if at most this share of its names is out of order
SORTED_SAMPLE = 2000  # names that are looked at to tell
FILE_ORDER_BONUS = 0.5  # less than one aligned layer, so that it only breaks ties
RUN_BONUS = 0.5  # for a pair that directly follows another
LEAST_ALIGNED_SCORE = 0.5  # any pair that fits is worth aligning
SCORE_PER_REWARD = 4  # brings a good pair's score to about 1
ALIGNMENT_SLACK = 2  # the loss of reward at which a pair gets half of ORDER

# ---- judge: a pair is sure when it has support and each rival of the same shape is ruled out
NAME_MARGIN = 0.9  # the lead in shared words that rules a rival out: about one word
SAME_PATH_WORDS = 2  # towards that lead, an equal path counts as this many words
PINNED_KIND_WORDS = 2
PINNED_BLOCK_WORDS = 1
NAME_SUPPORT = 0.35  # the similarity from which the names support a pair
CONTEXT_SUPPORT = 0.5  # the share of matching neighbours that does
FIT_SUPPORT = 0.65  # the least fit of a sure pair
FIT_SUPPORT_WITH_NAME = 0.45
RIVAL_FIT = 0.75  # of the chosen pair's fit; what fits worse is no rival
DENSE_DISTANCE = 4  # closer dense layers of one shape can be parallel, so order proves nothing
CONV_DISTANCE = 2
ANCHORS = 3  # the nearest sure pairs that are used to rule out a pair's rivals
DEEPEST_PATH = 100  # depths are held in int8
REVERSED_SHARE = 0.6  # of a series' pairs of blocks in falling order, for it to be reversed
MOST_LAYERS = 1200  # beyond this, repeated layers are matched once for all repeats

# ---- emit
MOST_UNPAIRED = 200  # unused source layers that an unpaired target is compared with
RESHAPE_TRIES = 3  # the most similar of those, that may hold its values in another shape
LOOSE_BIAS_OVERLAP = 0.3  # of their paths, for a bias that is stored apart from its kernel
SAME_NAME_OVERLAP = 0.7  # of their paths, to report two layers as one name at two sizes
SMALLEST_VOCABULARY = 17  # rows; a smaller table equals a class count by chance
MOST_IMAGE_CHANNELS = 4  # a layer with so few inputs reads the image, not a head's outputs

# Candidates for one entry are ranked by these scores. The entry itself has 1.
BY_NAMES = 0.96  # what the names gave, where the values overruled them
MOVING_AVERAGE = 0.95
DOUBTED_TRANSPOSE = 0.92  # a square matrix whose orientation is in doubt
LAYOUT = 0.9  # the first layout of an ambiguity
LAYOUT_STEP = 0.01  # less for each later one
NEUTRAL_FILL = 0.85
SWAPPED_PARTS = 0.6
MOST_SWAPPED_PARTS = 3  # more parts are experts or groups, which keep their order
TRANSPOSE = 0.5  # any other square matrix
UNLIKELY_LAYOUT = 0.45  # one that the names gave no cause to doubt
ANY_LAYOUT = 0.01  # a layout of the catalogue that merely fits the shape
OTHER_SOURCE = 0.8  # the most for another layer that fits, made up of:
OTHER_SOURCE_NAME = 0.7  # how alike and how near its path is
OTHER_SOURCE_FREE = 0.3  # no target uses it
OTHER_SOURCE_TAKEN = 0.1
ALIKE_OVERLAP = 0.5  # of their paths, to tell the user that the names are alike
RESIZED = 0.2  # the least for a layer of another size
RESIZED_NAME = 0.65  # in addition, times the squared overlap of the paths
RESIZED_STEP = 0.1  # less for the second such layer
RESIZED_AXIS = 0.3  # in choosing those layers, an axis of equal size against the overlap
RESIZED_SOURCES = 2
MOST_RESIZABLE = 300  # unused layers that are looked at for it
OTHER_SOURCES = 8  # that are offered
OTHER_SOURCES_TRIED = 24

# ---- computed
ZERO_CENTRED_NORM = 0.25  # norms whose scales all have a smaller RMS are applied as 1 + scale
PEEKED_ELEMENTS = 4096  # of a tensor whose values are evidence
MOST_PADDING = 1024  # rows of a vocabulary
PADDING_MULTIPLE = 64  # a padded vocabulary's size is a multiple of this

# ---- feedback
HEADER_ROWS = 10  # of a rename table, that are searched for the column titles

# ---- values: what is read to tell whether both sides hold the same trained weights
VALUE_PROBES = 6  # target tensors that are looked for
PROBE_CHOICES = 24  # spread over all sizes; more than VALUE_PROBES, since some are constant
SMALLEST_PROBE = 8  # elements; fewer can be equal by chance
PROBED_SOURCES = 300  # for each probe
PROBED_ELEMENTS = 4_000_000  # in all
PERMUTED_TURNS = 2  # of the ways to make a shape fit, that are also tried with each layout
COMPUTED_TOLERANCE = 2**-7  # of the largest value; others round a computed weight to 16 bits
SAME_VALUES_SHARE = 0.25  # with fewer tensors found, other values are no sign of a fault
