"""The files in a posted form, and the refusal of one."""

from starlette.datastructures import FormData, UploadFile

from onnxplain.errors import InvalidRequest


class Refusal(InvalidRequest):
    """Its message is the console's own, and so is in the page's language."""

    code = "console_refusal"


def chosen_files(form: FormData, field: str) -> list[UploadFile]:
    """A browser sends a nameless part for a file field that was left alone."""
    return [file for file in form.getlist(field) if isinstance(file, UploadFile) and file.filename]


def required_file(form: FormData, field: str) -> UploadFile:
    files = chosen_files(form, field)
    if not files:
        raise InvalidRequest(f"Choose a file for {field!r}.")
    return files[0]
