"""Checks the folder of a C# or C++ application: will ONNX Runtime and its provider load from it?"""

import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from onnx_partition.doctor.advice import DIRECTML_OPTIONS, MIXED_PROVIDERS, OPENVINO_ON_CPU
from onnx_partition.doctor.binaries import Binary, spelled
from onnx_partition.doctor.folders import (
    ENTRY_NAMES,
    ENTRY_POINT,
    MANAGED,
    RUNTIME,
    Contents,
    read_folder,
)
from onnx_partition.explain.diagnosis import Diagnosis, Severity, worst_first
from onnx_partition.explain.known_errors import cure_of
from onnx_partition.pipeline.providers import CPU, OPENVINO, PROVIDERS, KnownProvider, find_provider
from onnx_partition.support.wording import listed

_OLDEST_DIRECTML = {(1, 19): (1, 15), (1, 18): (1, 14), (1, 17): (1, 13), (1, 15): (1, 12)}
"""From a release of ONNX Runtime on, the DirectML that it ships with."""
_SHADER_COMPILER = ("dxcompiler.dll", "dxil.dll")
_BY_USER = "--providers"
_REGISTERED = "CreateEpFactories"
"""The export of a provider that a program registers by its path, and that needs no entry point."""
_FIRST_WITH_PLUGINS = (1, 23)
_SAME_PACKAGE = "copy all of ONNX Runtime's libraries from one package"
_SHARED_RUNTIME = Diagnosis(
    "warning", "windows-ml",
    "the program uses Windows ML and ships no onnxruntime.dll, so that could not be checked",
    "it needs the Windows App SDK's runtime on each machine, unless it is built self-contained",
)  # fmt: skip


@dataclass(frozen=True)
class Application:
    folder: Path
    programs: tuple[Binary, ...]
    libraries: tuple[Binary, ...]
    """Those for the programs' system and architecture."""
    entry_points: tuple[str, ...]
    """The providers whose entry point ONNX Runtime's library exports."""
    wanted: Mapping[str, str]
    """For a provider's key, what asks for it."""
    diagnoses: tuple[Diagnosis, ...]


def examine_application(folder: Path, providers: Sequence[str] = ()) -> Application:
    """Without `providers`, it checks those that the folder's own files ask for."""
    keys = [key for spelling in providers if (key := find_provider(spelling).key) != CPU.key]
    contents = read_folder(folder)
    wanted = dict.fromkeys(keys, _BY_USER) if providers else contents.requested or _shipped(contents)
    diagnoses = [
        Diagnosis("error", "damaged-library", f"{path.relative_to(folder)} {cause}", "copy it again")
        for path, cause in contents.unreadable.items()
    ]
    runtimes = [library for library in contents.libraries if RUNTIME.fullmatch(library.name)]
    runtimes = list({library.path.resolve(): library for library in runtimes}.values())
    fitting = [runtime for runtime in runtimes if _fits(runtime, contents.programs)]
    reachable = [runtime for runtime in fitting if _is_reachable(runtime, folder)]
    if not reachable and not any(RUNTIME.fullmatch(path.name.lower()) for path in contents.unreadable):
        shares = contents.uses_windows_ml and not runtimes
        diagnoses.append(
            _SHARED_RUNTIME if shares else _no_runtime(folder, contents.programs, runtimes, fitting)
        )
    for runtime in reachable:
        diagnoses += _Installation(runtime, folder, contents).faults(wanted)
    plugins = [each for each in contents.libraries if _is_plugin(each) and _fits(each, contents.programs)]
    places = {folder, *(each.path.parent for each in (*(reachable or runtimes), *plugins))}
    present = sorted(
        (each for each in contents.libraries if each.path.parent in places), key=lambda each: each.version
    )
    # A Linux library has several names, and the one with the fullest version is shown.
    shown = {(each.path.parent, each.name.partition(".so")[0]): each for each in present}
    exported = [key for key in ENTRY_NAMES if any(_exports(runtime, key) for runtime in reachable)]
    return Application(
        folder,
        tuple(contents.programs),
        tuple(shown[key] for key in sorted(shown)),
        tuple(exported),
        wanted,
        worst_first(diagnoses),
    )


def _shipped(contents: Contents) -> dict[str, str]:
    """Where no program says what it wants, the libraries that were shipped do."""
    shipped = {}
    for library in contents.libraries:
        if fitting := [
            known for known in PROVIDERS.values() if known.library and known.library in library.name
        ]:
            shipped[max(fitting, key=lambda known: len(known.library)).key] = library.path.name
    return {key: shipped[key] for key in PROVIDERS if key in shipped}


def _exports(runtime: Binary, key: str) -> bool:
    return key in ENTRY_NAMES and ENTRY_POINT + ENTRY_NAMES[key] in runtime.exports


def _is_plugin(library: Binary) -> bool:
    """A plugin has releases of its own. A library that also exports GetProvider is tied to one runtime."""
    return _REGISTERED in library.exports and "GetProvider" not in library.exports


def _fits(library: Binary, programs: Sequence[Binary]) -> bool:
    """.NET code for any processor runs as 64-bit. Helpers, such as an uninstaller, may be of another kind."""
    return not programs or any(
        program.system == library.system
        and library.architecture
        in (("x64", "arm64") if program.architecture == "any" else (program.architecture,))
        for program in programs
    )


def _is_reachable(runtime: Binary, folder: Path) -> bool:
    """Windows looks beside the program, and .NET under runtimes/. A Linux program may name any folder."""
    parts = runtime.path.parent.relative_to(folder).parts
    return (
        not parts
        or runtime.system == "linux"
        or (parts[0].lower(), parts[-1].lower()) == ("runtimes", "native")
    )


def _no_runtime(
    folder: Path, programs: Sequence[Binary], runtimes: list[Binary], fitting: list[Binary]
) -> Diagnosis:
    if fitting:
        message = f"{fitting[0].path.relative_to(folder)} is where Windows does not look for it"
        return Diagnosis(
            "error", "library-missing", message, "put it beside the .exe, with the libraries around it"
        )
    if runtimes:
        program, runtime = programs[0], runtimes[0]
        message = (
            f"{program.path.name} is for {program.system} {program.architecture}, "
            f"and {runtime.path.name} for {runtime.system} {runtime.architecture}"
        )
        cure = 'build for the library\'s architecture; in .NET, turn "Prefer 32-bit" off'
        return Diagnosis("error", "architecture", message, cure)
    cure = "put it beside the program; without it, Windows loads its own old copy from System32"
    return Diagnosis(
        "error", "library-missing", "the folder holds no onnxruntime.dll or libonnxruntime.so", cure
    )


class _Installation:
    """One copy of ONNX Runtime, and the libraries that it will find."""

    def __init__(self, runtime: Binary, folder: Path, contents: Contents) -> None:
        self._runtime = runtime
        self._registered = [
            library
            for library in contents.libraries
            if _REGISTERED in library.exports
            and (library.system, library.architecture) == (runtime.system, runtime.architecture)
        ]
        self._callers = contents.requested
        self._damaged = {path.name.lower() for path in contents.unreadable}
        self._near = {
            library.name: library
            for place in (*(each.path.parent for each in self._registered), folder, runtime.path.parent)
            for library in contents.libraries
            if library.path.parent == place and (library.system == runtime.system or library.managed)
        }

    def faults(self, wanted: Mapping[str, str]) -> Iterator[Diagnosis]:
        yield from self._mismatches()
        if _exports(self._runtime, "dml") and _exports(self._runtime, "openvino"):
            yield MIXED_PROVIDERS
        for key, asker in wanted.items():
            plugin = self._plugin(key)
            if _exports(self._runtime, key) and not (plugin and _is_plugin(plugin)):
                yield from self._directml() if key == "dml" else self._provider_libraries(key)
            elif plugin:
                yield from self._plugin_faults(key, plugin)
            elif key in ENTRY_NAMES:
                # A program may offer several providers, and be shipped with one.
                shipped = any(_exports(self._runtime, other) or self._plugin(other) for other in wanted)
                spare = asker != _BY_USER and (shipped or bool(self._registered))
                yield self._no_entry_point("warning" if spare else "error", key, asker)
            else:
                yield self._no_plugin(PROVIDERS[key])

    def _no_plugin(self, provider: KnownProvider) -> Diagnosis:
        title = provider.title.removesuffix(" plugin")
        ship = f"ship {self._file_name(f'onnxruntime_{provider.library}')} and register it"
        if provider.nuget:
            message = (
                f"the folder holds no {title} plugin, so the program must get it from Windows ML's catalogue"
            )
            return Diagnosis(
                "warning", "library-missing", message, f"unless it does, {ship} ({provider.nuget})"
            )
        message = f"the folder holds no {title} plugin, so {title} must be built into ONNX Runtime"
        return Diagnosis("warning", "library-missing", message, f"unless it is, {ship}")

    def _no_entry_point(self, severity: Severity, key: str, asker: str) -> Diagnosis:
        message = (
            f"{asker} asks for {PROVIDERS[key].title}, but {self._runtime.path.name} is a build without it: "
            f"it lacks the entry point {ENTRY_POINT}{ENTRY_NAMES[key]}"
        )
        cure = (
            f"reference {PROVIDERS[key].nuget} alone: every ONNX Runtime package has a library of this name"
        )
        return Diagnosis(severity, "entry-point", message, cure)

    def _plugin(self, key: str) -> Binary | None:
        return next((each for each in self._registered if (PROVIDERS[key].library or key) in each.name), None)

    def _plugin_faults(self, key: str, plugin: Binary) -> Iterator[Diagnosis]:
        runtime = self._runtime
        if () < runtime.version < _FIRST_WITH_PLUGINS:
            message = (
                f"{plugin.path.name} needs ONNX Runtime {spelled(_FIRST_WITH_PLUGINS)} or later, "
                f"and {runtime.path.name} is {spelled(runtime.version)}"
            )
            yield Diagnosis("error", "old-runtime", message, "upgrade ONNX Runtime")
        if key in self._callers and not _exports(runtime, key):
            unmet = self._no_entry_point("error", key, self._callers[key])
            cure = f"that call cannot reach {plugin.path.name}: register the library, and choose its device"
            yield replace(unmet, severity="warning", help=cure) if _is_plugin(plugin) else unmet
        if PROVIDERS[key].needed_libraries:
            yield from self._device_libraries(key, plugin.name)
        elif runtime.system == "windows" and (missing := [n for n in _SHADER_COMPILER if not self._has(n)]):
            message = f"{plugin.path.name} comes with {listed(missing)}, which the folder lacks"
            yield Diagnosis("warning", "library-missing", message, "copy all of the plugin's package")

    def _mismatches(self) -> Iterator[Diagnosis]:
        runtime = self._runtime
        ours = f"{runtime.path.name} {spelled(runtime.version)}"
        for library in self._near.values():
            theirs = f"{library.path.name} {spelled(library.version)}"
            if not library.managed and library.architecture != runtime.architecture:
                message = (
                    f"{library.path.name} is for {library.architecture}, "
                    f"and {runtime.path.name} for {runtime.architecture}"
                )
                yield Diagnosis("error", "architecture", message, f"copy its {runtime.architecture} build")
            elif not (library.version and runtime.version) or _is_plugin(library):
                continue
            elif library.name == MANAGED and library.version[:2] > runtime.version[:2]:
                yield Diagnosis("error", "old-runtime", f"{theirs} is newer than {ours}", _SAME_PACKAGE)
            elif "onnxruntime_providers_" in library.name and library.version[:2] != runtime.version[:2]:
                yield Diagnosis("error", "mixed-releases", f"{theirs} does not go with {ours}", _SAME_PACKAGE)
            elif library.name == "msvcp140.dll" and library.version[:2] < runtime.toolset:
                message = (
                    f"{theirs} is older than the {spelled(runtime.toolset)} that {ours} was built "
                    "with, and can crash it"
                )
                yield Diagnosis("warning", "cpp-runtime", message, "ship the latest Visual C++ runtime")

    def _directml(self) -> Iterator[Diagnosis]:
        found = self._near.get("directml.dll")
        cure = "put the DirectML.dll of Microsoft.AI.DirectML beside the .exe"
        oldest = next(
            (least for since, least in _OLDEST_DIRECTML.items() if self._runtime.version >= since), ()
        )
        effect = "an older one ends in an access violation or error 887A0004"
        if found is None and "directml.dll" not in self._damaged:
            message = f"DirectML.dll is missing, so Windows loads its own copy from System32; {effect}"
            yield Diagnosis("error", "old-directml", message, cure)
        elif found and () < found.version < oldest:
            message = (
                f"DirectML.dll is {spelled(found.version)}, "
                f"and this ONNX Runtime ships with {spelled(oldest)}; {effect}"
            )
            yield Diagnosis("error", "old-directml", message, cure)
        yield DIRECTML_OPTIONS

    def _provider_libraries(self, key: str) -> Iterator[Diagnosis]:
        own = [self._file_name(f"onnxruntime_providers_{part}") for part in ("shared", key)]
        if lacking := [name for name in own if name not in self._near and name not in self._damaged]:
            message = f"{PROVIDERS[key].title} needs {listed(lacking)} beside {self._runtime.path.name}"
            yield Diagnosis("error", "library-missing", message, _SAME_PACKAGE)
        yield from self._device_libraries(key, own[1])

    def _device_libraries(self, key: str, provider_name: str) -> Iterator[Diagnosis]:
        needed = self._needs(provider_name, PROVIDERS[key].needed_libraries)
        provider = self._near.get(provider_name)
        if key == "cuda" and provider and not any("cudnn" in name for name in needed):
            yield from self._cudnn_at_first_use()
        if PROVIDERS[key].name == OPENVINO:  # OpenVINO opens these itself, so no table lists them.
            needed += map(self._file_name, ("openvino_onnx_frontend", "openvino_intel_cpu_plugin"))
            yield from self._openvino(provider_name)
        if missing := [name for name in needed if not self._has(name)]:
            elsewhere = all(map(self._is_on_path, missing))
            message = f"{PROVIDERS[key].title} needs {', '.join(missing)}, not in the folder"
            message += " but on this machine's search path" if elsewhere else " or on the search path"
            if self._runtime.system == "windows" and not elsewhere:
                message += " (error 126)"
            cure = "put them beside the program, or on the search path of every machine that runs it"
            yield Diagnosis(
                "warning" if elsewhere else "error",
                f"{find_provider(PROVIDERS[key].name).key}-libraries",
                message,
                cure,
            )

    def _cudnn_at_first_use(self) -> Iterator[Diagnosis]:
        name = "cudnn64_9.dll" if self._runtime.system == "windows" else "libcudnn.so.9"
        if not self._has(name) and not self._is_on_path(name):
            message = f"{name} is not in the folder or on the search path, so the first Conv on CUDA fails"
            yield Diagnosis("warning", "cuda-libraries", message, "put cuDNN 9 beside the program")

    def _openvino(self, provider_name: str) -> Iterator[Diagnosis]:
        provider, core = self._near.get(provider_name), self._near.get("openvino.dll")
        if provider and core and (unmet := provider.imports.get(core.name, frozenset()) - core.exports):
            message = (
                f"openvino.dll {spelled(core.version)} lacks {len(unmet)} functions that the provider "
                "calls (error 127)"
            )
            yield Diagnosis("error", "openvino-version", message, cure_of("openvino-version"))
        plugin = self._file_name("openvino_intel_gpu_plugin")
        if self._has(plugin) or self._is_on_path(plugin):
            if not (provider and _is_plugin(provider)):  # A plugin has no default device.
                yield OPENVINO_ON_CPU
        elif self._has(self._file_name("openvino")):
            message = f"{plugin} is missing, so OpenVINO cannot use a GPU"
            yield Diagnosis(
                "warning", "openvino-libraries", message, "copy it from OpenVINO's runtime folder"
            )

    def _needs(self, first: str, prefixes: tuple[str, ...]) -> list[str]:
        """The provider's libraries that `first` needs, directly or through others."""
        names = [first]
        for name in names:  # The list grows.
            imports = self._near[name].imports if name in self._near else ()
            names += [
                each
                for each in imports
                if each.removeprefix("lib").startswith(prefixes) and each not in names
            ]
        return names[1:]

    def _has(self, name: str) -> bool:
        return name in self._damaged or any(
            each == name or each.startswith(f"{name}.") for each in self._near
        )

    def _is_on_path(self, name: str) -> bool:
        if self._runtime.system == "windows":
            folders = os.get_exec_path()
        else:
            folders = os.environ.get("LD_LIBRARY_PATH", "").split(os.pathsep)
            folders += [
                "/usr/local/cuda/lib64",
                "/usr/lib64",
                *map(str, Path("/usr/lib").glob("*-linux-gnu")),
            ]
        return any(os.access(Path(folder, name), os.R_OK) for folder in folders if folder)

    def _file_name(self, stem: str) -> str:
        return f"{stem}.dll" if self._runtime.system == "windows" else f"lib{stem}.so"
