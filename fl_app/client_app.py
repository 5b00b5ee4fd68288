"""Flower's ClientApp: a run config in, a client out."""

from flwr.app import Context, Message
from flwr.clientapp import ClientApp

from fl_app.codecs import Arrays
from fl_app.config import RunConfig
from fl_app.seeds import derive_seed
from fl_app.wire import CodecMod


def starting_model(context: Context) -> Arrays:
    from fl_app.tasks.task import task_for

    return task_for(RunConfig.parse(context.run_config)).starting_weights()


app = ClientApp(mods=[CodecMod(starting_model)])


@app.train()
@app.evaluate()
def serve(message: Message, context: Context) -> Message:
    # Imported late: a simulation loads this module before it starts Ray, and torch is slow.
    import torch

    from clients import TorchClient, answer
    from fl_app.tasks.task import task_for

    config = RunConfig.parse(context.run_config)
    torch.set_num_threads(config.threads)
    task = task_for(config)
    share, shares = (int(context.node_config[key]) for key in ("partition-id", "num-partitions"))
    client = TorchClient(
        task.new_model(),
        task.data,
        *task.examples_of(share, shares),
        recipe=task.recipe,
        seed=derive_seed(config.seed, "client", share),
    )
    return answer(client, message)
