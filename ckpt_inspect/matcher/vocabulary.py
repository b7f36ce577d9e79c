"""The field's words and each framework's conventions, as data.

A new synonym, parameter name or naming rule is an edit here and nowhere else."""

from __future__ import annotations


def _table(**groups: str) -> dict[str, str]:
    return {word: meaning for meaning, words in groups.items() for word in words.split()}


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


# The last part of a tensor's name says what the tensor does in its layer.
PARAMS = _table(
    weight="weight weights kernel w w_0 filter filters",
    table="embedding_table embeddings_table embedding_weight embeddings embedding",
    scale="gamma scale scales g",
    bias="bias biases b b_0 beta offset shift",
    mean="running_mean moving_mean rolling_mean _mean mean w_1",
    variance="running_var moving_variance moving_var rolling_variance _variance variance var w_2",
)
# Parameter names that also end a longer name, as in `in_proj_weight`. The longest come first.
PARAM_ENDINGS = (
    *("running_mean", "moving_mean", "running_var", "moving_variance", "weights", "weight"),
    *("kernel", "bias", "scale", "offset", "gamma", "beta", "mean", "variance", "w", "b"),
)
# torch's recurrent parameters, such as `weight_ih_l0_reverse`: parameter, kernel, layer, direction.
RECURRENT_PARAM = r"(weight|bias)_(ih|hh|hr)(?:_(l[0-9]+))?(?:_(reverse))?"
# A kernel that an ONNX export has numbered instead of named.
GRAPH_KERNEL = r"(?:.*::)?(?:MatMul_)?([0-9]{1,9})"
GRAPH_CELL = r"onnx::(LSTM|GRU|RNN)_([0-9]{1,9})"
FOLDED_GRAPH_TENSOR = r"(?:onnx::Conv_)?([0-9]{1,9})"
# What Keras 3 means by vars/0, vars/1, ..., from which of them are matrices (m) and vectors (v).
POSITIONAL_PARAMS = {
    "m": ("kernel",),
    "mv": ("kernel", "bias"),
    "v": ("gamma",),
    "vv": ("gamma", "beta"),
    "vvv": ("beta", "moving_mean", "moving_variance"),
    "vvvv": ("gamma", "beta", "moving_mean", "moving_variance"),
}
# A module that has one of these tensors can hold two kernels. The first row that applies renames
# its tensors, so that the bias goes with the right kernel.
EXPLICIT_NAMES = {
    "recurrent_kernel": {"kernel": "ih_kernel", "recurrent_kernel": "hh_kernel", "bias": "ih_bias"},
    "pointwise_kernel": {"bias": "pointwise_bias"},
    "depthwise_kernel": {"bias": "depthwise_bias"},
    "weight_bias": {"weight_bias": "bias"},  # what an ONNX optimiser calls a folded norm's shift
    "weight_orig": {"bias": "orig_bias", "weight_orig": "orig_weight"},
    "weight_v": {"bias": "direction_bias", "weight_v": "direction_weight"},
}
KERNEL_ENDINGS = _words("weight weights kernel w 0 matmul")  # the last word of a kernel's name
MAIN_PARAMS = _words("weight kernel kernel:0 gamma w")  # renaming one renames its whole layer
NEUTRAL_VALUES = {"bias": 0, "mean": 0, "weight": 1, "variance": 1}  # a layer then changes nothing
# A tensor beside a weight changes nothing if its name has such a word and it holds only this value.
INERT_AT = {
    **dict.fromkeys(_words("bias biases beta offset shift zero zeros delta"), 0),
    **dict.fromkeys(_words("scale scales gamma gain mask"), 1),
}
CODES_ENDING = r"_(quantized|packed|blocks|codes|orig|q|v)$"
FOLDS_NORMS = _words("onnx")  # its exporters fold a batch norm into the convolution before it
USUAL_EPSILON = 1e-5  # of a batch norm
BATCH_NORM_EPSILONS = {"keras": 1e-3, "tensorflow": 1e-3}
# Parts of a path that say how a tensor was stored, not where it is in the model.
STORAGE_PARTS = _words(
    "params batch_stats base_layer modules_to_save default module _orig_mod attributes "
    "variable_value _checkpoint_wrapped_module _fsdp_wrapped_module state_dict model_state_dict "
    "parametrizations"
)

# Modules that go from coarse feature maps to fine ones.
TOP_DOWN = _words("fpn pyramid lateral laterals topdown refine refinement fusion")

CHANNELS_LAST = _words("tensorflow keras flax")
INPUTS_FIRST = CHANNELS_LAST | {"paddle"}  # a dense kernel is [in, out]
OUTPUTS_FIRST = _words("torch mindspore darknet gguf onnx")
# Kernel names that fix the layout in every framework.
INPUTS_FIRST_ENDINGS = ("kernel", "matmul")
OUTPUTS_FIRST_STARTS = ("weight_ih", "weight_hh")
FLIPS_DECONV = _words("flax")  # stores a transposed convolution's window flipped
SAVES_RECURRENT_TWICE = _words("paddle")  # each recurrent tensor, under two names
# The order of a batch norm's tensors, for files without names.
NORM_ORDERS = {
    "mindspore": ("mean", "variance", "weight", "bias"),
    "darknet": ("bias", "weight", "mean", "variance"),
}
USUAL_NORM_ORDER = ("weight", "bias", "mean", "variance")

# After a number, these go on with the same word: `dense_4_h_to_h` is one segment.
AFTER_NUMBER_IN_WORD = r"h_to|h$"
# Several words that mean one thing, rewritten before the words are looked up.
PHRASES = (
    (r"(layer|batch|group|instance|rms)_?norm(alization)?(_[123]_d)?", "norm"),
    (r"(conv(?:olution)?)_[123]_d", "conv"),
    (r"conv_transpose(_[123]_d)?|trans_conv|conv_t|upconv", "deconv"),
    (r"multi_?head_dot_product_attention|multi_?head_attention|multi_head_att", "attention"),
    (r"multihead_attn|enc(oder)?_(dec(oder)?_)?att(n|ention)|src_attn", "cross_attention"),
    (r"crossattention|xattn|x_attn", "cross_attention"),
    (r"feed_?forward|dense_relu_dense|block_sparse_moe|channel_mix(ing|er)?", "ffn"),
    (r"query_key_value|w_?qkv|w_pack", "qkv"),
    (r"key_value", "kv"),
    (r"gate_up|gate_hidden|w_12|gating_einsum", "gateup"),
    (r"h_to_4_h|c_fc", "up"),
    (r"4_h_to_h", "down"),
    (r"down_?sampl(e|er|ers|ing)(_layers?)?", "downsample"),
    (r"up_?sampl(e|er|ers|ing)", "upsample"),
    (r"short_cut|skip_connection|nin_shortcut|res_conv", "shortcut"),
    (r"token_types?|tokentype", "segment"),
    (r"(cls|class)_(token|embedding|emb)s?", "clstoken"),
    (r"seq_relationship|next_sent(ence)?|sentence_order", "nsp"),
    (r"mask(ed)?_lm|mlmloss", "mlm"),
    (r"squeeze_excit(e|ation)", "se"),
    (r"layer_scale", "layerscale"),
    (r"ada_?ln", "modulation"),
    (r"pre_logits|pre_classifier", "prelogits"),
    (r"depth_wise", "depthwise"),
    (r"weight_g|original_0", "magnitude"),
    (r"weight_v|original_1", "direction"),
)

CONCEPTS = _table(
    attention="attention attentions attn att atten mha sa msa mhsa selfattention selfattn",
    q="q query queries wq",
    k="k key keys wk",
    v="v value values wv",
    ffn="ffn ff mlp ffw ffd moe",
    up="up intermediate wi expand expansion mapping",
    down="down reduce squeeze",
    gate="gate gating",
    router="router",
    expert="expert experts exps",
    shared="shared",
    norm="norm norms ln bn gn lnorm batch normalization layernorm normalize",
    conv="conv convs convolution cv",
    dense="dense linear lin fc affine matmul",
    proj="proj projection project projections",
    depthwise="depthwise dw dwconv",
    pointwise="pointwise pw pwl pwconv",
    deconv="deconv transpose transposed",
    shortcut="shortcut short skip downsample identity",
    embed="embed embedding embeddings embedder emb embd embeds lookup",
    word="word words token tokens tok vocab",
    position="position positions positional pos",
    segment="segment seg sent type",
    relative="relative rel relpos",
    patch="patch patches",
    block="block blocks blk layer layers h stage stages resblocks level levels unit",
    encoder="encoder encoders enc",
    decoder="decoder decoders dec",
    head="head heads classifier classification logits predictions preds score lm unembed",
    mlm="mlm",
    nsp="nsp nsploss sop",
    pooler="pooler pooled",
    aux="aux auxiliary auxlogits",
    stem="stem init first",
    inward="in input inputs inp",
    outward="out output outputs o wo",
    pre="pre before",
    post="post after",
    final="final last f",
    vision="vision visual img image images",
    text="text txt context ctx add added language",
    backward="backward reverse bw bwd",
    forward="forward fw fwd",
    time="time timestep temb",
    middle="mid middle",
    modulation="modulation mod",
    layerscale="ls lambda",
    ih="ih",
    hh="hh recurrent",
    recurrent="lstm gru rnn cell bidirectional",
    clstoken="clstoken",
)
KNOWN = frozenset(CONCEPTS.values())
# Short words that stand for two concepts.
COMPOUNDS = {
    "wte": ("word", "embed"),
    "wpe": ("position", "embed"),
    "posembed": ("position", "embed"),
    "encoderblock": ("encoder", "block"),
    "shexp": ("shared", "expert"),
    "pembed": ("position", "embed"),
}
# Concepts that so many layers have, or use so loosely, that they say little.
GENERIC = _words("block dense proj conv norm to w c model net features self cell")
LOOSE = _words("inward outward final pre post embed head encoder up down stem ffn attention")
# A layer has at most one concept of each group, so two different ones speak against a pair.
EXCLUSIVE = (
    _words("is_q is_k is_v is_o is_up is_gate is_down is_router pooler is_head"),
    _words("word position segment patch clstoken"),
    _words("vision text"),
    _words("ih hh"),
    _words("in_encoder in_decoder"),
    _words("mlm nsp pooler"),
    _words("magnitude direction"),
    _words("norm_1 norm_2 norm_3 norm_4"),
    _words("q k v"),
)
# Concepts whose absence means the opposite, when both sides use them.
MARKED = _words("cross backward aux shared expert relative")
# Layers that exist for pretraining or one task, and seldom move to a layer of another name.
TASK_BOUND = _words("nsp mlm aux prelogits")

# Groups of concepts and roles that the rules ask about.
QKV = ("is_q", "is_k", "is_v")
MAKES_QKV = _words("is_q is_k is_v is_qkv kv")
MAKES_QK = _words("is_q is_k is_qkv")  # rotary position embeddings act on their outputs
ATTENTION_KERNELS = MAKES_QKV | {"is_o"}
READS_HIDDEN_STATE = _words("is_q is_k is_v is_qkv is_up is_gate is_router gateup")
WRITES_HIDDEN_STATE = _words("is_o is_down")
NEVER_FUSED = WRITES_HIDDEN_STATE | {"is_head"}
PLAIN_KERNEL = _words("dense conv proj")  # says nothing of the role; its module's name does
OUTPUT_PROJECTION = _words("proj dense outward")  # in an attention module, unless it also has:
OTHER_PROJECTION = _words("inward relative position gate kv embed")
FEED_FORWARD_PARTS = _words("gate up down")
HEAD_NORM = _words("q k v kv")  # a norm with such a name acts inside the attention
TABLE = _words("embed word position relative")  # an embedding table, unless it also has:
NOT_TABLE = _words("proj dense patch")
POSITIONS = _words("position relative")
NOT_TOKENS = POSITIONS | {"segment"}
PLAIN_HEAD = _words(
    "dense conv proj outward final cls class model net block"
)  # may name a classifier
MAY_BE_TIED = _words("head outward decoder embed shared")  # to the token embedding
RESHAPED_EMBEDDING = _words("patch position embed")  # authors store these in different shapes
LAYER_TYPE = _words("norm conv dense")  # does not tell `bn_a` and `conv_a` from `bn_b` and `conv_b`
TRANSPOSED_CONV = _words("deconv upsample")
MAY_UPSAMPLE = TRANSPOSED_CONV | _words("up decoder")  # with an even window, it is transposed
BEFORE_PIXEL_SHUFFLE = _words("upsample upscale")
SHUFFLED_PIXELS = (4, 9)  # upscaling by 2 and by 3
RAW_WEIGHT = _words("orig direction")  # stored before pruning or weight normalisation

# Naming rules of single lineages.
TRANSFORMERS_NAMES = (
    r"(layers\.\d+\.(self_attn\.(q|qkv)_proj|post_attention_layernorm)"
    r"|\d+\.(self_)?attention\.query_key_value)\."
)
REFERENCE_QUERY = r"^layers\.\d+\.attention\.wq\."  # Meta's and Mistral's own code
QKV_NAMES = _words("c_attn")  # GPT-2: the fused q, k and v of an attention module
# The roles of numbered feed-forward kernels, in the order of their numbers.
NUMBERED_FEED_FORWARD = {"w": ("is_gate", "is_down", "is_up")}  # LLaMA: w1, w2, w3
NUMBERED_UP = ("is_gate", "is_up")  # T5: wi_0, wi_1
NUMBERED_ATTENTION = (*QKV, "is_o")  # dense1 to dense3, or to dense4
POSITION_PADDING = 2  # fairseq (BART, RoBERTa, OPT): unused rows at the start of a position table
GATE_KERNEL = "([ih])([ifgorzn])"  # Flax cells: one dense layer for each input and gate, as `hf`

SERIES_ENDS = (_words("stem pre inward"), _words("final post outward"))  # first and last

JOINED_LSTM_GATES = "igfo"  # TensorFlow 1's cells, which keep one kernel for inputs and state
RESETS_AFTER = _words("torch mindspore paddle flax")  # their GRU resets after its product

# When a transformer block runs a norm: by its sublayer, and half a step before or after that.
NORM_STAGES = {"cross": 3, "attention": 1, "ffn": 5}
FIRST_NORM_STAGE, LAST_NORM_STAGE = 0, 6
BEFORE = _words("pre inward")
AFTER = _words("post outward")

# Where a part of a model usually runs, for files that are sorted by name.
RUNS_ANYWHERE = 50
RUN_ORDER = {
    **{"clstoken": 5, "stem": 10, "patch": 10, "word": 10, "position": 11, "segment": 12},
    **{"embed": 13, "time": 14, "pre": 20, "inward": 20, "encoder": 30, "forward": 30},
    **{"qkv": 31, "q": 31, "k": 32, "v": 33, "attention": 35, "cross": 52, "middle": 53},
    **{"backward": 55, "decoder": 55, "ffn": 60, "post": 65},
    **{"proj": 57, "outward": 70, "final": 80, "pooler": 85, "head": 90},
}
RUN_ORDER_IN_BLOCK = {"se": 47, "gate": 39, "gateup": 39, "up": 40, "depthwise": 45, "down": 56}
SHORTCUT_PLACES = (58, 25)  # a downsampling layer ends a stage, or starts it
# The order in which a fused layer holds its parts.
FUSED_ORDER = ("is_q", "is_k", "is_v", "is_gate", "is_up", *(f"gate_{g}" for g in "ifgorzn"))
FUSED_PARTS = {
    "is_qkv": QKV,
    "qk": ("is_q", "is_k"),
    "kv": ("is_k", "is_v"),
    "gateup": ("is_gate", "is_up"),
}
FUSED_WORDS = frozenset({"qkv", *FUSED_PARTS})
# Fused attention layers with these names hold q, k and v as three blocks. Others may interleave.
BLOCKWISE_QKV = _words("c_attn in_proj to_qkv to_kv attn_qkv")
BLOCKWISE_GATE_UP = _words("gate_up_proj gate_up gating_einsum w")  # w12
BLOCKWISE_QKV_IN_VISION = _words("qkv kv")

# The column titles of a rename table.
SOURCE_COLUMNS = _words("source sources from old src") | {"source name", "old name"}
TARGET_COLUMNS = _words("target to new dst") | {"target name", "new name"}
