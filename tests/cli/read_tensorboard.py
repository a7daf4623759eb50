"""Prints what TensorBoard's own reader finds in a folder, as JSON: each tag's steps and values."""

import json
import sys

from tensorboard.backend.event_processing.plugin_event_accumulator import EventAccumulator  # type: ignore
from tensorboard.util.tensor_util import make_ndarray  # type: ignore

reader = EventAccumulator(sys.argv[1], size_guidance={"tensors": 0}, tensor_size_guidance={"scalars": 0, "text": 0})
reader.Reload()
found = {
    plugin: {
        tag: [[event.step, make_ndarray(event.tensor_proto).item()] for event in reader.Tensors(tag)]
        for tag in reader.PluginTagToContent(plugin)
    }
    for plugin in reader.ActivePlugins()
}
print(json.dumps(found, default=bytes.decode))
