"""Every run option, once. Each is a run-config key, a command-line flag and a field here."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    ValidationError,
    ValidationInfo,
    field_validator,
    model_validator,
)

from fl_app.codecs import get_codec
from fl_app.codecs.pairing import check_downlink, uses_feedback
from fl_app.errors import InputError, choose, first_few

# Run configs have no null, so this word stands for it.
AUTO = "auto"
MOST_CLIENTS = 100_000
# The data itself and the number of clients are checked against the checkpoint.
FREE_ON_RESUME = {
    *("rounds", "round-timeout", "min-updates", "out", "resume"),
    *("dataset", "data-dir", "clients"),
}
# Not an option: a launcher's way to tell the ServerApp where to report.
LAUNCHER_KEY = "launcher"
SWITCHES = {"error_feedback", "flip", "resume", "skip_unreadable"}

Count = Annotated[int, Field(ge=1, lt=2**31)]
Positive = Annotated[float, Field(gt=0)]


def option(default: Any, description: str, **limits: Any) -> Any:
    return Field(default, description=description, **limits)


class RunConfig(BaseModel):
    model_config = ConfigDict(
        frozen=True,
        allow_inf_nan=False,
        alias_generator=lambda name: name.replace("_", "-"),
    )

    dataset: str | None = option(
        None,
        "digits, mnist, fashion-mnist, cifar10, an image folder or an .npz; auto is digits, or "
        "the devices' own data",
        min_length=1,
    )
    data_dir: str | None = option(None, "torchvision's root folder; auto is the user's cache")
    image_size: int | None = option(
        None, "side of an image folder's images; auto is their usual size, up to 224", ge=1, le=4096
    )
    clip_length: int | None = option(None, "frames in a clip; auto suits the model", ge=1, le=1024)
    clip_stride: int | None = option(
        None, "distance between a clip's frames; auto suits the model", ge=1, le=1024
    )
    flip: bool | None = option(
        None, "true or false: mirror half the training clips; auto is for HMDB51 and UCF101"
    )
    test_clips: int = option(3, "clips that a test video is scored from", ge=1, le=100)
    split: int = option(1, "which split of HMDB51 or UCF101 to use", ge=1, le=3)
    video_cache: float = option(50.0, "GB of disk for decoded video", ge=0)
    skip_unreadable: bool = option(False, "name unreadable files and go on without them")
    partition: Literal["iid", "dirichlet", "shards"] = option("iid", "iid, dirichlet or shards")
    alpha: Positive = option(0.5, "Dirichlet concentration; smaller is more skewed")
    shards_per_client: Count = option(2, "class-sorted shards for each client")
    model: str = option(
        "cnn",
        "linear, mlp, mlp-small, cnn, cnn2, cnn3, vgg16, resnet18, module:function or "
        "file.py:function",
    )
    algorithm: Literal["fedavg", "oqfl"] = option(
        "fedavg", "fedavg, or oqfl to train 4-bit weights and activations"
    )
    codec: str = option(
        "pcodec", "codec for updates, such as pcodec, compact, topk:ratio=0.1+int8 or none"
    )
    downlink: str | None = option(
        None, "codec for the model; auto is the same for none and compact, else pcodec"
    )
    error_feedback: bool | None = option(
        None, "true or false: add an update's coding error to the next; auto is where needed"
    )
    clients: int | None = option(
        None, "auto is 10 for `simulate`, else the nodes that are there", ge=1, le=MOST_CLIENTS
    )
    fraction: Positive = option(1.0, "share of the clients that train in a round", le=1)
    min_updates: Count = option(1, "updates that a round needs, and the least size of a cohort")
    rounds: Count = option(30, "rounds of training")
    local_epochs: Count = option(1, "passes over a client's examples in a round")
    batch_size: Count = option(16, "examples in a step")
    optimizer: Literal["sgd", "adam", "adamw"] = option("sgd", "sgd, adam or adamw")
    lr: Positive | None = option(None, "learning rate; auto is 0.1 for sgd, else 0.001")
    momentum: float = option(0.0, "momentum of sgd", ge=0, lt=1)
    weight_decay: float = option(0.0, "weight decay", ge=0)
    client_eval_every: int = option(
        0, "clients hold out a fifth of their examples and evaluate this often; 0 is never", ge=0
    )
    round_timeout: Positive = option(3600.0, "seconds to wait for a client's reply")
    threads: int = option(1, "torch threads for each client; results depend on it", ge=1, le=1024)
    seed: int = option(0, "seeds the model, partition, sampling and training", ge=0, lt=2**63)
    out: str | None = option(None, "run folder; auto is a new one in runs/", min_length=1)
    resume: bool = option(False, "go on with the run in `out` from its last whole round")

    @classmethod
    def parse(cls, options: Mapping[str, object]) -> Self:
        """Check options under their public names, or raise InputError."""
        fields = {field.alias or name: field for name, field in cls.model_fields.items()}
        options = {key: value for key, value in options.items() if key != LAUNCHER_KEY}
        for key in options:
            choose("option", key, fields)
        try:
            return cls.model_validate(options)
        except ValidationError as error:
            problem = error.errors()[0]
            reason = problem["msg"].removeprefix("Value error, ")
            where = "".join(f"bad {key} {options[str(key)]!r}: " for key in problem["loc"][:1])
            raise InputError(where + reason[0].lower() + reason[1:]) from None

    def table(self) -> dict[str, Any]:
        """The inverse of `parse`."""
        values = self.model_dump(by_alias=True)
        return {key: AUTO if value is None else value for key, value in values.items()}

    def updated(self, options: Mapping[str, object]) -> Self:
        return self.parse(self.table() | dict(options))

    def check_continues(self, earlier: "RunConfig") -> None:
        now, then = self.table(), earlier.table()
        if changed := [key for key in now if now[key] != then[key] and key not in FREE_ON_RESUME]:
            listed = (f"{key} was {then[key]!r}, not {now[key]!r}" for key in changed)
            raise InputError(f"a resumed run keeps its options: {first_few(listed)}")

    @property
    def learning_rate(self) -> float:
        return self.lr or (0.1 if self.optimizer == "sgd" else 0.001)

    @field_validator("*", mode="before")
    @classmethod
    def _read_auto(cls, value: object, info: ValidationInfo) -> object:
        if isinstance(value, bool) and info.field_name not in SWITCHES:
            raise ValueError("this option is not a switch")
        return None if value == AUTO else value

    @field_validator("codec", "downlink")
    @classmethod
    def _check_codec(cls, spec: str | None) -> str | None:
        return None if spec is None else get_codec(spec).spec

    @model_validator(mode="after")
    def _check_combinations(self) -> Self:
        if self.momentum and self.optimizer != "sgd":
            raise ValueError(f"momentum applies to optimizer sgd, not {self.optimizer}")
        if self.resume and not self.out:
            raise ValueError("resume needs out, the folder of the run")
        if self.clients and self.min_updates > self.clients:
            raise ValueError(f"min-updates is {self.min_updates}, but clients only {self.clients}")
        uses_feedback(get_codec(self.codec), self.error_feedback)
        if self.downlink:
            check_downlink(get_codec(self.downlink))
        return self
