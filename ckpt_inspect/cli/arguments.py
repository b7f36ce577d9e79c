"""The commands and their options."""

from __future__ import annotations

import argparse
from typing import Any

from ..version import __version__

KEY_VARIABLE = "CKPT_INSPECT_KEY"
_OVERVIEW = """examples:
  ckpt-inspect port torch_net.py:pretrained mindspore_net.py:Net --inputs x.npy -o net.ckpt
  ckpt-inspect show resnet18.pth
  ckpt-inspect propose resnet18.pth untrained.ckpt -o resnet18.mapping.json
  ckpt-inspect convert resnet18.pth --mapping resnet18.mapping.json -o resnet18.ckpt
  ckpt-inspect lab resnet18.pth untrained.ckpt

A checkpoint is a file, a folder, a shard index, a URL or hf://org/name. Where only names and
shapes matter, as for a TARGET, a listing from `show --json` will do.
Each command has its own --help."""
_CODE = (
    "A MODEL is file.py:NAME or package.module:NAME, where NAME is a model, or a class or function "
    "that makes one."
)
_MODEL = f"{_CODE} A source can also be an .onnx or .keras file. Models run in eval mode."


def parse(argv: list[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="ckpt-inspect",
        description="Inspect checkpoints, and map and convert weights between frameworks.",
        epilog=_OVERVIEW,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("--version", action="version", version=f"%(prog)s {__version__}")
    commands = parser.add_subparsers(dest="command", metavar="COMMAND", title="commands")
    running = (_port, _verify, _record)
    for add in (
        *running,
        _show,
        _propose,
        _convert,
        _diff,
        _lab,
        _export,
        _extract,
        _health,
        _drift,
    ):
        add(commands)
    if not argv or argv[0] not in commands.choices:
        parser.parse_args(argv)
        parser.exit(2, parser.format_help())
    # Parsing with the command's own parser lets an option stand between SOURCE and TARGET.
    command = commands.choices[argv[0]]
    if argv[0] in ("convert", "extract"):  # only these may spend time on importing the writers
        _writing(command)
    if any(word.partition("=")[0] == "--key" for word in argv):  # argparse would repeat the key
        command.error(f"other users can see arguments. Use --key-file or ${KEY_VARIABLE}")
    if argv[0] != "lab":
        options: argparse.Namespace = command.parse_intermixed_args(_with_inputs_apart(argv[1:]))
    else:
        options, rest = command.parse_known_intermixed_args(argv[1:])
        options.jupyter = rest
    options.command = argv[0]
    return options


def _with_inputs_apart(words: list[str]) -> list[str]:
    """`--inputs a.npy b.npy` is `--inputs a.npy --inputs b.npy`, so that a MODEL may follow it."""
    found: list[str] = []
    for word in words:
        if word.endswith(".npy") and found[-2:-1] in (["--inputs"], ["--target-inputs"]):
            found.append(found[-2])
        found.append(word)
    return found


def _command(commands: Any, name: str, module: str, summary: str, details: str = "") -> Any:
    description = f"{summary[0].upper()}{summary[1:]}. {details}"
    parser = commands.add_parser(name, help=summary, description=description, allow_abbrev=False)
    parser.set_defaults(module=module)
    return parser


def _flag(parser: Any, name: str, meaning: str) -> None:
    parser.add_argument(name, action="store_true", help=meaning)


def _output(parser: Any, metavar: str, meaning: str) -> None:
    parser.add_argument("-o", "--output", required=True, metavar=metavar, help=meaning)
    _flag(parser, "--force", f"replace {metavar} if it exists")


def _keys(parser: Any) -> None:
    group = parser.add_argument_group(
        "encrypted .ckpt files",
        f"Without either option, the key is ${KEY_VARIABLE}. It is taken as it stands, "
        "or as hexadecimal digits after 'hex:'.",
    ).add_mutually_exclusive_group()
    group.add_argument("--key-file", metavar="FILE", help="read the key from this file")
    group.add_argument("--key-env", metavar="NAME", help="read the key from this variable")


def _reading(parser: Any, subject: str = "the first checkpoint named") -> None:
    group = parser.add_argument_group("reading", f"These concern {subject}.")
    group.add_argument("--framework", help="whose layouts it follows, if the file does not say")
    group.add_argument("--cfg", help="the .cfg of Darknet weights, if it is not beside them")
    _flag(group, "--partial", "accept one rank's share, or Darknet weights of other layers")
    _decoding(group)
    _keys(parser)


def _decoding(parser: Any) -> None:
    _flag(parser, "--dequantize", "read quantised weights as float32, under their plain names")
    parser.add_argument("--adapter", metavar="FOLDER", help="merge this PEFT adapter (LoRA, DoRA)")
    meaning = "the strategy of MindSpore rank files, if it is not in or beside their folder"
    parser.add_argument("--strategy", metavar="FILE", help=meaning)


def _hints(parser: Any) -> None:
    group = parser.add_argument_group(
        "hints", "In a pattern, {i} is a number and * is any text. The last three can be repeated."
    )
    group.add_argument("--start", metavar="MAPPING", help="keep and learn from its settled entries")
    for name, metavar, meaning in (
        ("--rename", "FROM=TO", "source and target patterns, or a CSV file of such pairs"),
        ("--include", "PATTERN", "use only these sources"),
        ("--exclude", "PATTERN", "never use these sources"),
    ):
        group.add_argument(name, metavar=metavar, action="append", help=meaning)


def _writing(parser: Any) -> None:
    from ..formats.containers.decryption import KEY_LENGTHS
    from ..formats.registry import output_suffixes

    _output(parser, "OUT", f"the format is its suffix: {', '.join(output_suffixes())}")
    group = parser.add_argument_group("output")
    add = group.add_argument
    add("--dtype", help="cast every float tensor, such as to float16")
    _flag(group, "--allow-overflow", "let a cast turn values into Inf")
    add("--metadata", choices=("all", "none"), help="carry the source's plain values, or none")
    add("--set", metavar="KEY=VALUE", action="append", help="add a plain value: epoch_num=10")
    _flag(group, "--side-files", "copy the vocabulary and config of TARGET, or else of SOURCE")
    _flag(group, "--crc", "end a .ckpt with a checksum")
    add("--encrypt", choices=KEY_LENGTHS, type=str.upper, help="encrypt a .ckpt with the key")
    add("--shard-size", metavar="SIZE", help="write shards of at most this size (5GB) and an index")
    add("--output-strategy", metavar="FILE", help="write OUT/rank_N/*.ckpt, cut by this strategy")
    add("--scheduler", metavar="ADDRESS", help="spread the shards over this Dask cluster")
    add("--save-mapping", metavar="MAPPING", help="keep the mapping, even if converting is refused")
    group.add_argument("-q", "--quiet", action="store_true", help="print no progress or report")
    _reading(parser)


def _running(parser: Any, *, needs_inputs: bool = False) -> None:
    meaning = "an .npy for each input, in order; or an .npz of keyword inputs"
    parser.add_argument(
        "--inputs", metavar="FILE", action="append", required=needs_inputs, help=meaning
    )
    meaning = "the source's weights: those of a trace, or to be loaded into a model made by code"
    parser.add_argument("--checkpoint", metavar="FILE", help=meaning)
    _flag(parser, "--json", "print the result as JSON")
    _reading(parser, "--checkpoint")


def _two_models(parser: Any) -> None:
    parser.add_argument("source", metavar="SOURCE", help="a MODEL, or a trace (.npz)")
    parser.add_argument("target", metavar="TARGET", help="a MODEL made by code")
    _running(parser)
    add = parser.add_argument
    add("--target-inputs", metavar="FILE", action="append", help="if they differ from the source's")
    add("--seconds", type=float, help="the time allowed for the search")
    add("--save-mapping", metavar="MAPPING", help="keep the mapping, as far as it is proven")
    add("-q", "--quiet", action="store_true", help="print nothing if the models agree")
    _plot(parser)


def _port(commands: Any) -> None:
    summary = "give a model another's weights, whatever their names, and prove the file"
    details = f"Exits with 1, and writes nothing, unless the loaded file agrees. {_MODEL}"
    parser = _command(commands, "port", "verifying", summary, details)
    _output(parser, "OUT", "a checkpoint that the target's framework loads, such as net.ckpt")
    parser.add_argument("-m", "--mapping", metavar="MAPPING", help="try its settled entries first")
    _flag(parser, "--allow-mismatch", "write OUT even if the models differ")
    _two_models(parser)


def _verify(commands: Any) -> None:
    summary = "run two models, and say where and why they differ"
    parser = _command(commands, "verify", "verifying", summary, f"Exits with 1 if so. {_MODEL}")
    meaning = "test this mapping; without it, one is proposed"
    parser.add_argument("-m", "--mapping", metavar="MAPPING", help=meaning)
    parser.add_argument("--weights", metavar="FILE", help="test this converted file as it is")
    _flag(parser, "--force", "replace the file of --save-mapping")
    _two_models(parser)


def _record(commands: Any) -> None:
    summary = "run a model, and save the values of every layer"
    details = f"With its checkpoint, the trace stands for the model as a SOURCE. {_MODEL}"
    parser = _command(commands, "record", "verifying", summary, details)
    parser.add_argument("model", metavar="MODEL")
    _output(parser, "TRACE", "an .npz file")
    _running(parser, needs_inputs=True)


def _show(commands: Any) -> None:
    parser = _command(commands, "show", "inspecting", "list a checkpoint's tensors")
    parser.add_argument("file", metavar="FILE")
    form = parser.add_mutually_exclusive_group()
    _flag(form, "--json", "print a listing, which can stand for the file as a TARGET")
    _flag(form, "--tree", "print a tree with repeated layers folded")
    _flag(form, "--stats", "read the values, and add their range, mean and spread")
    _reading(parser)


def _propose(commands: Any) -> None:
    summary = "work out which source tensor fills each target tensor"
    parser = _command(
        commands, "propose", "porting", summary, f"Guesses are marked review. {_CODE}"
    )
    parser.add_argument("source", metavar="SOURCE", help="the checkpoint with the weights")
    parser.add_argument("target", metavar="TARGET", help="the new model: a checkpoint, or a MODEL")
    _output(parser, "MAPPING", ".json or .csv; also .html (a report) or .py (a script)")
    _hints(parser)
    _reading(parser)


def _convert(commands: Any) -> None:
    details = (
        "With TARGET, the mapping is proposed first. With neither TARGET nor --mapping, every "
        "tensor is written as it is. Nothing is written while an entry is review or unmapped. "
        f"{_CODE}"
    )
    summary = "write a source's weights under a target's names and layouts"
    parser = _command(commands, "convert", "porting", summary, details)
    parser.add_argument("source", metavar="SOURCE", help="the checkpoint with the weights")
    parser.add_argument("target", metavar="TARGET", nargs="?", help="a checkpoint or a MODEL")
    parser.add_argument("-m", "--mapping", metavar="MAPPING", help="a .json or .csv mapping")
    _flag(parser, "--accept-review", "use the guesses as they stand")
    _flag(parser, "--allow-unmapped", "leave out the targets that have no source")
    _hints(parser)


def _diff(commands: Any) -> None:
    parser = _command(commands, "diff", "comparing", "compare two checkpoints, tensor by tensor")
    parser.add_argument("a", metavar="A")
    parser.add_argument("b", metavar="B")
    parser.add_argument("-m", "--mapping", metavar="MAPPING", help="put A through this first")
    _flag(parser, "--all", "list equal tensors too")
    _flag(parser, "--check", "exit with status 1 unless every tensor is the same")
    _flag(parser, "--json", "print every row as JSON")
    _plot(parser)
    _reading(parser)


def _plot(parser: Any) -> None:
    parser.add_argument("--plot", metavar="IMAGE", help="save a plot by layer: .png, .svg or .pdf")


def _lab(commands: Any) -> None:
    details = "The notebook is saved in this folder. Other --options=VALUE go to JupyterLab."
    parser = _command(commands, "lab", "lab", "open the workbench in JupyterLab", details)
    parser.add_argument("source", metavar="SOURCE", nargs="?")
    parser.add_argument("target", metavar="TARGET", nargs="?")
    parser.add_argument("--port", help="the port to listen on")
    parser.add_argument("--ip", help="the address to listen on")
    _decoding(parser.add_argument_group("reading", "These concern SOURCE."))


def _export(commands: Any) -> None:
    parser = _command(
        commands, "export", "porting", "turn a mapping into a table, report or script"
    )
    parser.add_argument("mapping", metavar="MAPPING", help="a .json or .csv mapping")
    _output(parser, "OUT", ".csv, .html, .py or .json")


def _extract(commands: Any) -> None:
    details = "Optimizer state and wrappers such as `network.` are dropped."
    summary = "take the weights for inference out of a training checkpoint"
    parser = _command(commands, "extract", "porting", summary, details)
    parser.add_argument("source", metavar="SOURCE")
    parser.add_argument("--part", choices=("model", "ema"), help="needed if the file holds both")
    parser.add_argument("--prefix", help="take only this sub-network, without the prefix")


def _health(commands: Any) -> None:
    summary = "look for NaN, Inf, zeros, copies and damage"
    parser = _command(commands, "health", "inspecting", summary, "Exits with 1 on an error.")
    parser.add_argument("file", metavar="FILE")
    _flag(parser, "--json", "print the findings as JSON")
    _reading(parser)


def _drift(commands: Any) -> None:
    summary = "follow the checkpoints of a training run, and find where NaN first appears"
    parser = _command(commands, "drift", "comparing", summary)
    parser.add_argument("folder", metavar="FOLDER")
    parser.add_argument("--include", metavar="PATTERN", action="append", help="only these tensors")
    _plot(parser)
    _keys(parser)
