"""What one contestant made of one task."""

from attrs import Factory, define


@define
class Attempt:
    answer: str = ""  # The model's last reply.
    prompts: list[int] = Factory(list)  # The tokens of each request.
    written: int = 0
    transcript: list[str] = Factory(list)

    def add_reply(self, text, calls, read, written):
        self.answer = text
        self.prompts.append(read)
        self.written += written
        self.transcript += filter(None, [text, *calls])
