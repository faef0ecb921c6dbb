"""manuals.py PROGRAM FOLDER: writes a manual page and bash completion from what the program's --help prints."""
import re
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

Helps = dict[tuple[str, ...], str]  # by the words of each command


def subcommands(text: str) -> list[str]:
    lists = re.findall(r"^(?:Subcommands|As on a cluster):\n((?: .*\n)+)", text, re.MULTILINE)
    return re.findall(r"^  ([a-z][-a-z]*)", "".join(lists), re.MULTILINE)


def explore(program: Path, words: tuple[str, ...] = ()) -> Helps:
    text = subprocess.run([program, *words, "--help"], check=True, stdout=subprocess.PIPE, text=True).stdout
    helps = {words: text}
    for word in subcommands(text):
        helps |= explore(program, (*words, word))
    return helps


def escaped(text: str) -> str:
    return r"\&" + text.replace("\\", r"\e").replace("-", r"\-").replace("`", r"\(ga").replace("'", r"\(aq")


def troff(text: str) -> Iterator[str]:
    for line in re.sub(r"\n {20,}", "  ", text).splitlines():
        if re.match(r"  -.*  -.*  -", line):  # flags side by side, with no descriptions
            yield f".PP\n{escaped(line.strip())}"
        elif entry := re.fullmatch(r"  (\S.*?)  +(.*)", line):
            if entry[1] != "-h,--help":
                yield f".TP\n.B {escaped(entry[1].replace(',-', ', -'))}\n{escaped(entry[2])}"
        elif line:
            yield f".PP\n{escaped(line)}"


def manual(name: str, helps: Helps) -> str:
    purpose, _, rest = helps[()].partition("\n")
    lines = [f".TH {name.upper()} 1", ".ad l", ".SH NAME", f"{name} \\- {purpose}", ".SH DESCRIPTION", *troff(rest)]
    for words, text in helps.items():
        if words:
            lines += [f'.SS "{name} {" ".join(words)}"', *troff(text)]
    return "\n".join([*lines, ".SH SEE ALSO", "The manual, in share/doc/warmgrid of the installation.\n"])


def completion(name: str, helps: Helps) -> str:
    offers = []
    for words, text in helps.items():
        flags = sorted(set(re.findall(r"(?<![-\w])--[a-z][-a-z0-9]*", text)))
        offers.append(f'    ["/{"/".join(words)}"]="{" ".join(subcommands(text) + flags)}"\n')
    function = "_" + name.replace("-", "_")
    return f"""{function}() {{
  local -A offers=(
{"".join(offers)}  )
  local at=/ word typed=${{COMP_WORDS[COMP_CWORD]}}
  for word in "${{COMP_WORDS[@]:1:COMP_CWORD-1}}"; do
    [[ $word != -- ]] || return 0
    [[ -z ${{offers[${{at%/}}/$word]+known}} ]] || at=${{at%/}}/$word
  done
  for word in ${{offers[$at]}}; do
    [[ $word != "$typed"* || ($word == -* && $typed != -*) ]] || COMPREPLY+=("$word")
  done
}}
complete -o default -F {function} {name}
"""


if __name__ == "__main__":
    program, folder = map(Path, sys.argv[1:])
    found = explore(program)
    (folder / f"{program.name}.1").write_text(manual(program.name, found))
    (folder / f"{program.name}.bash").write_text(completion(program.name, found))
