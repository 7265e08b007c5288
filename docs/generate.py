"""Write the reference pages in docs/api/ from the code: ``make docs``."""

import inspect
from annotationlib import Format
from importlib import import_module
from pathlib import Path

import typer

import ketfit
from ketfit._core.estimator import Estimator
from ketfit.cli import app

OUTPUT_DIRECTORY = Path(__file__).parent / "api"
PACKAGES = ("reservoir", "loading", "markov", "sampling", "neuron", "hardware", "studies")
# The commands call these. docs/architecture.md describes them.
INTERNAL_METHODS = {Estimator.predict_columns.__name__, Estimator.export_circuits.__name__}
NOTICE = "<!-- make docs writes this page from the code. -->"


class Unquoted(str):
    __repr__ = str.__str__


def format_signature(member):
    """Return the names and defaults only. The docstring gives the types."""
    parameters = [
        p.replace(annotation=p.empty, default=format_default(p.default))
        for p in inspect.signature(member, annotation_format=Format.STRING).parameters.values()
        if p.name != "self"
    ]
    return str(inspect.Signature(parameters))


def format_default(value):
    if inspect.isfunction(value):
        return Unquoted(value.__name__)
    return Unquoted("...") if "factory" in repr(value) or " at 0x" in repr(value) else value


def get_docstring(member):
    text = inspect.getdoc(member) or ""
    is_automatic = text.startswith(f"{getattr(member, '__name__', '')}(")  # as a dataclass's is
    return "" if is_automatic else text


def format_docstring(member):
    """Return a docstring as a paragraph, or as ``help`` shows it if its layout matters."""
    text = get_docstring(member).replace("``", "`")
    if any(marker in text for marker in ("\n  ", ">>>", "\n---")):
        return f"```text\n{get_docstring(member)}\n```"
    return text


def is_defined_in_ketfit(member):
    return getattr(member, "__module__", "").startswith("ketfit")


def describe_member(path, member):
    if inspect.ismodule(member):
        names = [n for n, f in vars(member).items() if inspect.isfunction(f) and n[0] != "_"]
        members = {n: getattr(member, n) for n in names}
        return [
            block
            for name, function in members.items()
            if function.__module__ == member.__name__
            for block in describe_member(f"{path}.{name}", function)
        ]
    is_error = isinstance(member, type) and issubclass(member, BaseException)
    call = "" if is_error else f"`{path}{format_signature(member)}`"
    blocks = [f"## {member.__name__}", call, format_docstring(member)]
    for name in dir(member) if isinstance(member, type) else []:
        attribute = inspect.getattr_static(member, name)
        if (name.startswith("_") and name != "__call__") or name in INTERNAL_METHODS:
            continue
        if isinstance(attribute, property) and is_defined_in_ketfit(attribute.fget):
            if get_docstring(attribute):
                blocks += [f"**`{name}`**", format_docstring(attribute)]
        elif callable(method := getattr(member, name)) and is_defined_in_ketfit(method):
            blocks += [f"**`{name}{format_signature(method)}`**", format_docstring(method)]
    return blocks


def describe_commands():
    blocks = []
    for name, command in typer.main.get_command(app).commands.items():
        rows = ["| Argument or option | Default | Meaning |", "| --- | --- | --- |"]
        for parameter in command.params:
            spellings = ", ".join(o if o[0] == "-" else o.upper() for o in parameter.opts)
            default = getattr(parameter.default, "value", parameter.default)
            default_text = "" if default is None or default is False else default
            if parameter.required:
                default_text = "Required"
            rows.append(f"| `{spellings}` | {default_text} | {parameter.help or ''} |")
        blocks += [f"## ketfit {name}", inspect.cleandoc(command.help), "\n".join(rows)]
    return blocks


def render_pages():
    """Return the text of each page, by file name."""
    sections = {"commands": ("Command options", describe_commands())}
    for name in PACKAGES:
        package = import_module(f"ketfit.{name}")
        paths = {
            n: f"ketfit.{n}" if n in ketfit.__all__ else f"ketfit.{name}.{n}"
            for n in package.__all__
        }
        ordered = sorted(paths, key=lambda n: (n not in ketfit.__all__, n))
        blocks = [
            block for n in ordered for block in describe_member(paths[n], getattr(package, n))
        ]
        sections[name] = (f"ketfit.{name}", blocks)
    blocks = [
        block
        for n in ("save", "load")
        for block in describe_member(f"ketfit.{n}", getattr(ketfit, n))
    ]
    sections["files"] = ("Model files", blocks)
    index = "\n".join(f"- [{title}]({name}.md)" for name, (title, _) in sections.items())
    sections["README"] = ("API reference", [index])
    return {
        f"{name}.md": "\n\n".join([f"# {title}", NOTICE, *filter(None, blocks)]) + "\n"
        for name, (title, blocks) in sections.items()
    }


if __name__ == "__main__":
    for file_name, text in render_pages().items():
        (OUTPUT_DIRECTORY / file_name).write_text(text, "utf-8")
