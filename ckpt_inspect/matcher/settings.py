"""The weights of the evidence, and the thresholds that decide pairs and statuses."""

# The score of a pair of layers is the weighted sum of its evidence, each from 0 to 1.
NAME = 3.0  # words in common
SAME_PATH = 4.0  # the same path, times the share of layers that have such a twin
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
PINNED = 5.0  # a correction pairs the two blocks, or the two kinds of layer
CONFLICT = 2.0  # subtracted when the words exclude each other, such as q and k
OTHER_TASK = 0.7  # subtracted when only one of the two is made for a certain task
NEARNESS = 0.2  # breaks ties in favour of keeping the order

LEAST_SCORE = 2.6  # below this, both layers stay without a partner
TEMPERATURES = (0.7, 0.5, 0.35, 0.25)  # one round each; soft in the best pair hardens
BALANCING_STEPS = 12
UNCROSSING_LOSS = 1.0  # the score that a pair may lose to put its repeats in order
MOST_STRAY_ROUNDS = 4
RUN_BONUS = 0.5  # in the alignment, for a pair that directly follows another

# How much one word in common says.
GENERIC_WORD = 0.25
LOOSE_WORD = 0.6
ROLE_WORD = 1.5  # what a layer does, worked out from its place: is_q, norm_2
OWN_NAME = 0.5
OWN_NUMBER = 0.5
ONE_SIDED_WORD = 0.3  # a word that the other side never uses

# A pair is sure when each rival of the same shape is ruled out, and something speaks for it.
NAME_MARGIN = 0.9
NAME_SUPPORT = 0.35
CONTEXT_SUPPORT = 0.5
FIT_SUPPORT = 0.65
FIT_SUPPORT_WITH_NAME = 0.45
RIVAL_FIT = 0.75  # of the chosen pair's fit; what fits worse is no rival
DENSE_DISTANCE = 4  # closer dense layers of one shape can be parallel, so order proves nothing
CONV_DISTANCE = 2

SHORTEST_SERIES = 6  # fewer numbered layers are told apart by their numbers, as fc1 and fc2 are
RESIZED_SHARE = 0.3  # of layers with one name and two sizes, from which a model counts as resized
ONE_WIDTH = 0.8  # of the norms' channels, for a model to have a width that shows layouts
MOSTLY = 0.9
SORTED_FALLS = 0.03  # a file counts as sorted if at most this share of its names is out of order
MOST_LAYERS = 1200  # beyond this, repeated layers are matched once for all repeats
MOST_SIBLINGS = 16
MOST_FUSED_PARTS = 6
MOST_BLOCK_NORMS = 4
CANDIDATES = 8

# What is read to tell whether both sides hold the same trained weights.
VALUE_PROBES = 6
SAME_VALUES_SHARE = 0.25  # with fewer tensors found, other values are no sign of a fault
PROBED_SOURCES = 300
PROBED_ELEMENTS = 4_000_000
