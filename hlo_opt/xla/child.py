"""The process that holds JAX. It is run as a script, and imports nothing of this package.

Its standard input is a socket. Each request on it is the name of a method of `Backend` and its
arguments. The reply says whether that worked, and has the result or XLA's message.
"""

import os
import pickle
import resource
import socket
import threading
import time
from importlib import import_module
from typing import Any

_HOOK = "hlo-run-as-written"


class Backend:
    def __init__(self) -> None:
        self._executable: Any = None
        self._devices: list[Any] = []
        self._has_shards = False

    def find_devices(self, platform: str | None, count: int) -> str:
        """Returns their platform. Without a wish, they are JAX's default ones."""
        self._devices = import_module("jax").devices(platform)[:count]
        if len(self._devices) < count:
            raise RuntimeError(f"it has only {len(self._devices)}")
        return str(self._devices[0].platform)

    def compile(self, text: str, stand_in: str | None, replicas: int, is_pending: bool) -> None:
        """With a `stand_in`, XLA compiles that, and gets the module just after its scheduler.

        `is_pending` if the partitioner has yet to split the module among the devices.
        """
        self._executable, self._has_shards = None, is_pending
        proto, options = _proto_of(text), self._options(replicas)
        build = options.executable_build_options
        build.use_spmd_partitioning = is_pending or stand_in is not None
        build.use_shardy_partitioner = stand_in is None and ("xla.sdy." in text or "{mesh[" in text)
        if stand_in is None:
            self._load(proto, options)
            return
        hooks, platform = import_module("jax.extend.xla"), self._devices[0].platform
        stage, platform = hooks.PipelineStage.POST_SCHEDULER, platform.replace("gpu", "cuda")
        hooks.register_hlo_module_transformation(
            lambda _: proto, name=_HOOK, stage=stage, platforms=platform
        )
        try:
            self._load(_proto_of(stand_in), options)
        finally:
            hooks.clear_hlo_module_transformation(_HOOK, stage, platform)

    def run(self, arrays: list[Any], result_sizes: list[tuple[int, ...]]) -> list[Any]:
        """Devices that are not given shards each get the whole, and the first one answers."""
        executable, numpy = self._executable, import_module("numpy")
        shardings = self._shardings(executable.get_parameter_shardings, len(arrays))
        places = zip(arrays, shardings, executable.get_parameter_layouts(), strict=True)
        results = executable.execute_sharded([_placed(*place) for place in places])
        outputs = results.disassemble_into_single_device_arrays()
        if not self._has_shards:
            return [numpy.array(shards[0]) for shards in outputs]
        shardings = self._shardings(executable.get_output_shardings, len(outputs))
        join = import_module("jax").make_array_from_single_device_arrays
        return [numpy.array(join(*p)) for p in zip(result_sizes, shardings, outputs, strict=True)]

    def _options(self, replicas: int) -> Any:
        native = import_module("jaxlib._jax")
        ids = import_module("numpy").array([d.id for d in self._devices]).reshape(replicas, -1)
        options = native.CompileOptions()
        options.num_replicas, options.num_partitions = ids.shape
        options.device_assignment = native.DeviceAssignment.create(ids)
        return options

    def _load(self, proto: bytes, options: Any) -> None:
        code = import_module("jax.extend.mlir").hlo_to_stablehlo(proto)
        self._executable = self._devices[0].client.compile_and_load(code, self._devices, options)

    def _shardings(self, of_executable: Any, count: int) -> list[Any]:
        whole = import_module("jaxlib._hlo").HloSharding.replicate()
        shardings = of_executable() if self._has_shards and count else [whole] * count
        return [import_module("jaxlib._jax").GSPMDSharding(self._devices, s) for s in shardings]


def _proto_of(text: str) -> bytes:
    module = import_module("jaxlib._hlo").hlo_module_from_text(text)
    return bytes(module.as_serialized_hlo_module_proto())


def _placed(array: Any, sharding: Any, layout: Any) -> Any:
    """An executable reads an argument's bytes as they lie, so they must be in its own order."""
    jax, layouts = import_module("jax"), import_module("jax.experimental.layout")
    # Left as it is, a donated argument could be the very memory of another.
    argument = jax.device_put(array.copy(), sharding)
    order = tuple(reversed(layout._xla_layout().minor_to_major()))
    if order == argument.format.layout.major_to_minor:
        return argument
    return jax.device_put(argument, layouts.Format(layouts.Layout(order), sharding))


def _end_with(parent: int) -> None:
    """A hang in XLA must not outlive a command that was killed."""
    while os.getppid() == parent:
        time.sleep(1)
    os._exit(1)


def main() -> None:
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # a reduction may crash it hundreds of times
    threading.Thread(target=_end_with, args=[os.getppid()], daemon=True).start()
    connection, backend = socket.socket(fileno=0), Backend()
    requests = connection.makefile("rb")
    while requests.peek(1):
        method, arguments = pickle.load(requests)
        try:
            reply = True, getattr(backend, method)(*arguments)
        except Exception as error:
            reply = False, str(error) or type(error).__name__
        connection.sendall(pickle.dumps(reply))


if __name__ == "__main__":
    main()
