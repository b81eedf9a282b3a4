"""One pure function, `fold.fold`, from the records of a unit to its calls, tool calls and loops."""
