"""What the runners of a flow share, without an import of Prefect."""

from dataclasses import dataclass
from typing import Literal

from flows.adapters.console import log_progress
from pipeline.runner import Runner


@dataclass
class Artifact:
    type: Literal["image", "markdown"]
    key: str
    description: str
    data: str


@dataclass
class SensorRunner(Runner):
    sensor: str

    def log_progress(self, message: str) -> None:
        log_progress(f"  {self.sensor}: {message}")

    def publish_artifact(self, topic: str, content: str) -> None:
        """Show `content` in the Prefect UI: an image's data URL, or Markdown."""
        key = f"{self.sensor}-{topic}".lower().replace("_", "-")
        if content.startswith("data:"):
            self.store_artifact(Artifact("image", key, f"{self.sensor}: {topic}", content))
        else:  # The list of artifacts shows the description, so the heading goes there too.
            self.store_artifact(Artifact("markdown", key, content.partition("\n")[0].removeprefix("# "), content))

    def store_artifact(self, artifact: Artifact) -> None:
        raise NotImplementedError
