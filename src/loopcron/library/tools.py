"""Tools of the user's own for the built-in agent."""

import inspect
import json
import re
from collections.abc import Callable, Mapping
from functools import cached_property
from typing import Any, cast

from loopcron.agents.tools.toolbox import NAMES
from loopcron.errors import Cancelled, LoopcronError, ToolError, Yielded
from loopcron.extensions.knowledge.hooks import REMEMBER
from loopcron.runtime.callbacks import awaited
from loopcron.util.pycode import Code


class Tool:
    """A function that the model may call. It runs in this process, as the user.

    Without `schema`, the JSON Schema comes from its annotations, and arguments are checked against them. Its result is
    shown as it is if text, and as JSON otherwise. If it raises, the model is told and the round goes on.
    """

    def __init__(
        self,
        function: Callable[..., object],
        *,
        name: str | None = None,
        description: str | None = None,
        schema: Mapping[str, Any] | None = None,
    ) -> None:
        self.name = name or str(getattr(function, "__name__", ""))
        self.__name__ = self.name
        self._function = function
        self._schema = schema
        self._description = description or inspect.getdoc(function)
        self.source = Code.of(function)
        if not re.fullmatch(r"[a-zA-Z0-9_-]{1,64}", self.name) or self.name in (*NAMES, REMEMBER.name):
            raise LoopcronError(f'A tool cannot be named "{self.name}". Give it another: Tool(function, name="...").')
        if not self._description:
            raise LoopcronError(f"The tool {self.name} needs a docstring, which is how the model knows what it does.")
        if schema is not None and schema.get("type") != "object":
            raise LoopcronError(f'The schema of the tool {self.name} must have "type": "object".')

    def definition(self) -> dict[str, Any]:
        schema, _ = self._typed
        return {"name": self.name, "description": self._description, "input_schema": schema}

    def accept(self, arguments: object) -> dict[str, Any]:
        given = arguments if isinstance(arguments, dict) else {}
        if missing := [name for name in self.definition()["input_schema"].get("required", ()) if name not in given]:
            raise ToolError(f"{self.name} needs {', '.join(missing)}.")
        return given

    def run(self, /, **arguments: object) -> str:
        try:
            _, function = self._typed
            result = awaited(function(**arguments))
            return result if isinstance(result, str) else json.dumps(result, ensure_ascii=False, default=str)
        except (Cancelled, Yielded):
            raise
        except (Exception, SystemExit) as problem:
            raise ToolError(f"{type(problem).__name__}: {problem}") from None

    @cached_property
    def _typed(self) -> tuple[dict[str, Any], Callable[..., object]]:
        """The schema, and the function with a check of its arguments. Importing pydantic is slow, so it waits."""
        if self._schema is not None:
            return dict(self._schema), self._function
        import pydantic

        try:
            return pydantic.TypeAdapter(cast(Any, self._function)).json_schema(), pydantic.validate_call(self._function)
        except (pydantic.PydanticUserError, NameError) as problem:
            first = str(problem).partition("\n")[0]
            raise LoopcronError(f"The tool {self.name} has a type that JSON cannot carry: {first}") from None
