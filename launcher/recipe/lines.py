"""A recipe as a flat list of settings with their lines, by which a failure's cause can point into it."""

from collections.abc import Iterator

from launcher.recipe.document import Map, Path, Seq, dotted, marks_along
from launcher.recipe.flags import as_text, flags_in
from launcher.recipe.source import Source
from launcher.runtime.diagnose.settings import RecipeSetting, Settings, plain_name
from launcher.secrets import hide

#: The blocks whose keys are another program's own names. A mapping within one is a single setting.
_OF_PROGRAMS = ("args", "env", "environment", "srun_options")
_LONGEST_VALUE = 100


def settings_in(source: Source) -> Settings:
    def settings(value: object, path: Path) -> Iterator[RecipeSetting]:
        is_own_name = len(path) > 1 and path[-2] in _OF_PROGRAMS
        if isinstance(value, Map) and not is_own_name:
            for key, item in value.items():
                yield from settings(item, (*path, key))
        elif isinstance(value, Seq) and path[-1] == "extra_args":
            for flag in flags_in(list(map(str, value)), path):
                yield setting(flag.key, flag.value, flag.path)
        elif value is not None and value is not False:
            is_of_a_role = path[0] == "roles" and len(path) == 3
            yield setting(str(path[-1]) if is_own_name or is_of_a_role else dotted(path), value, path)

    def setting(name: str, value: object, path: Path) -> RecipeSetting:
        owner = path[1] if path[0] == "roles" else path[0] if path[0] in ("frontend", "benchmark") else ""
        text = hide("true" if value is True else as_text(value), source.secrets)
        line = marks_along(source.document, path)[-1].line
        text = text if len(text) <= _LONGEST_VALUE else text[:_LONGEST_VALUE] + "..."
        return RecipeSetting(dotted(path), plain_name(name), str(owner), text, line)

    return Settings(source.file, tuple(settings(source.document, ())))
