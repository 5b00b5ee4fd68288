"""What the server and its devices tell each other before the first round."""

from fl_app.tasks.agreement import Form, Frozen, Profile


class Hello(Frozen):
    """A device's answer to the survey."""

    partition: int
    profile: Profile | None


class Brief(Frozen):
    """What the server tells every device. A simulation uses the defaults."""

    is_survey: bool = False
    # Into how many parts devices without data of their own cut a data set; 0 if there are none.
    partitions: int = 0
    clients_evaluate: bool = False
    # None if everyone has the run's data set.
    form: Form | None = None
    # Of the file that the model starts from.
    weights_digest: str | None = None
    # As JSON, the options that differ from the run config, where one app makes several runs.
    options: str = "{}"
