// Runs the stages that `partition split` wrote, as if they were one session. From onnx-partition (MIT).
// It needs .NET 8 and Microsoft.ML.OnnxRuntime 1.24, or later ones.
//
//   using var pipeline = new OnnxPartition.Pipeline("stages", new() { AllowCpu = true });
//   using var outputs = pipeline.Run(feeds);  // Both are dictionaries from a name to an OrtValue.
//
// Register a provider's plugin first:
//   OrtEnv.Instance().RegisterExecutionProviderLibrary("WebGpuExecutionProvider", path);

#nullable enable

using System;
using System.Collections.Generic;
using System.Diagnostics;
using System.IO;
using System.Linq;
using System.Runtime.InteropServices;
using System.Security.Cryptography;
using System.Text;
using System.Text.Json;
using System.Text.Json.Nodes;
using Microsoft.ML.OnnxRuntime;
using Microsoft.ML.OnnxRuntime.Tensors;
using Strings = System.Collections.Generic.Dictionary<string, string>;

namespace OnnxPartition;

/// <summary>A damaged folder, a wrong call, or a stage that failed.</summary>
public class PipelineException(string message, Exception? cause = null) : Exception(message, cause);

/// <summary>A stage's provider is not in this ONNX Runtime, or found no device.</summary>
public sealed class ProviderUnavailableException(string message, Exception? cause = null)
    : PipelineException(message, cause);

/// <summary>How to open a <see cref="Pipeline"/>.</summary>
public sealed class PipelineOptions
{
    /// <summary>Runs a stage on the CPU when its provider is unavailable. `Providers` tells which did.</summary>
    public bool AllowCpu { get; init; }

    /// <summary>Laid over the manifest's, as in ["dml"] = new() { ["device_id"] = "1" }.</summary>
    public Dictionary<string, Strings> ProviderOptions { get; init; } = new();

    /// <summary>The threads of each stage that has work for the CPU; 0 leaves it to ONNX Runtime.</summary>
    public int Threads { get; init; }

    /// <summary>Reads every file once, to refuse one that has changed.</summary>
    public bool CheckHashes { get; init; } = true;
}

/// <summary>The outputs of a run, by name. Disposing it disposes them.</summary>
public sealed class Outputs : Dictionary<string, OrtValue>, IDisposable
{
    /// <inheritdoc/>
    public void Dispose()
    {
        foreach (var value in Values) value.Dispose();
        Clear();
    }
}

/// <summary>The stages in a folder, chained. Several threads may call <see cref="Run"/> at once.</summary>
public sealed class Pipeline : IDisposable
{
    const int Format = 2;
    const string NoNpuFallback = "NO_NPU_FALLBACK";
    const string Cpu = "CPUExecutionProvider", Cuda = "CUDAExecutionProvider", DirectML = "DmlExecutionProvider",
        OpenVino = "OpenVINOExecutionProvider", Qnn = "QNNExecutionProvider";

    // How to run each provider, as onnx-partition's rules/KEY/provider.toml has it.
    const string KnownProviders = """
        [
          {"key": "dml", "name": "DmlExecutionProvider", "title": "DirectML", "memory": "dml", "sequential": true,
           "single_threaded": true, "bakes_defaults": true, "unbaking_config": {"ep.dml.disable_graph_fusion": "1"}},
          {"key": "openvino", "name": "OpenVINOExecutionProvider", "title": "OpenVINO", "bakes_defaults": true,
           "spoiled_by": "OpenVINO-EP-subgraph"},
          {"key": "openvino-plugin", "name": "OpenVINOExecutionProvider", "title": "OpenVINO plugin"},
          {"key": "cuda", "name": "CUDAExecutionProvider", "title": "CUDA", "memory": "cuda"},
          {"key": "webgpu", "name": "WebGpuExecutionProvider", "title": "WebGPU", "memory": "webgpu",
           "single_threaded": true},
          {"key": "qnn", "name": "QNNExecutionProvider", "title": "QNN"},
          {"key": "web-webgpu", "name": "WebGpuExecutionProvider", "title": "Browser WebGPU"},
          {"key": "web-jsep", "name": "JsExecutionProvider", "title": "Browser JSEP"},
          {"key": "cpu", "name": "CPUExecutionProvider", "title": "CPU"}
        ]
        """;

    // Held for each run of any pipeline with a single-threaded provider.
    static readonly object SingleThread = new();

    readonly string folder;
    readonly string[] inputs, required, overridable, outputNames;
    readonly List<Stage> stages = new();
    readonly List<Device> devices = new();  // The CPU comes first.
    readonly List<InferenceSession> sessions = new();  // With spoiled ones, which another thread may be running.
    bool disposed;

    /// <summary>Opens every stage in the folder that `partition split` wrote.</summary>
    public Pipeline(string folder, PipelineOptions? options = null)
    {
        options ??= new();
        this.folder = Path.GetFullPath(folder);
        var path = Path.Combine(this.folder, "pipeline.json");
        if (!File.Exists(path))
            throw new PipelineException(
                $"{folder}: has no pipeline.json; give the folder that `partition split` wrote");
        try
        {
            Manifest = JsonNode.Parse(File.ReadAllText(path))?.AsObject() ?? new();
            if (Get<int>(Manifest, "format") is > Format and var format)
                throw new PipelineException($"format {format} is newer than this runner reads; " +
                    "take the runner from the `partition split --runner csharp` that wrote it");
            inputs = Get<string[]>(Manifest, "inputs");
            outputNames = Get<string[]>(Manifest, "outputs");
            overridable = Manifest["overridable"].Deserialize<string[]>() ?? [];
            required = inputs.Where(name => !Text(Manifest["types"]?[name], "type").StartsWith("optional")).ToArray();
            stages.AddRange(Get<JsonObject[]>(Manifest, "stages").Select((entry, index) => new Stage(entry, index)));
            CheckWiring();
        }
        catch (Exception error)
        {
            throw new PipelineException($"{path}: {error.Message}", error);
        }
        CheckFiles(options.CheckHashes);
        ApplyOptions(options);
        try
        {
            lock (Gate)
            {
                devices.Add(new Device(Provider.Find(Cpu), new()));
                foreach (var stage in stages) Open(stage, options.AllowCpu);
            }
        }
        catch
        {
            Dispose();
            throw;
        }
        ClassifyInputs();
    }

    /// <summary>pipeline.json, whose `inputs`, `outputs`, `types` and `metadata` describe the original model.</summary>
    public JsonObject Manifest { get; }

    /// <summary>The provider that really runs each stage, in order.</summary>
    public IReadOnlyList<string> Providers => stages.Select(stage => stage.Provider.Name).ToList();

    // A new object keeps nobody out.
    object Gate => stages.Any(stage => stage.Provider.SingleThreaded) ? SingleThread : new object();

    /// <summary>Computes the outputs. An optional output that has no value is left out.</summary>
    /// <param name="feeds">In host memory or a stage's device memory. Leave out an optional that has no value.</param>
    /// <param name="outputs">Null for all. Only the stages that they need are run.</param>
    /// <param name="keepOnDevice">
    /// Outputs that stay in the memory where they are made, such as a cache to feed to the next run.
    /// Dispose them before the pipeline, and on DirectML and WebGPU never during another thread's run.
    /// </param>
    /// <param name="runOptions">For each stage's run.</param>
    public Outputs Run(IReadOnlyDictionary<string, OrtValue> feeds, IReadOnlyCollection<string>? outputs = null,
        IReadOnlyCollection<string>? keepOnDevice = null, RunOptions? runOptions = null)
    {
        var wanted = outputs is { Count: > 0 } ? outputs : outputNames;
        keepOnDevice ??= [];
        CheckKnown("output", wanted.Concat(keepOnDevice), outputNames);
        CheckKnown("input", feeds.Keys, inputs.Concat(overridable));
        var slots = new Dictionary<string, Slot>();
        var results = new Outputs();
        lock (Gate)
        {
            ObjectDisposedException.ThrowIf(disposed, this);
            try
            {
                foreach (var (name, value) in feeds) slots[name] = new Slot(value, HomeOf(value), isFed: true);
                foreach (var step in Schedule(wanted, slots))
                {
                    try
                    {
                        RunStage(step.Stage, step.Outputs, slots, keepOnDevice.Count > 0, runOptions);
                    }
                    catch (Exception error) when (error is OnnxRuntimeException or PipelineException)
                    {
                        throw new PipelineException($"{step.Stage.Label} failed: {Cause(error)}", error);
                    }
                    foreach (var name in step.Frees)
                        if (slots.Remove(name, out var slot)) slot.Dispose();
                }
                foreach (var name in wanted.Distinct().Where(slots.ContainsKey))
                    results[name] = Result(slots[name], keepOnDevice.Contains(name));
                return results;
            }
            catch
            {
                results.Dispose();
                throw;
            }
            finally
            {
                foreach (var slot in slots.Values) slot.Dispose();
            }
        }
    }

    /// <summary>A copy in host memory of an output that was kept on the device.</summary>
    public OrtValue ToHost(OrtValue value)
    {
        lock (Gate)
        {
            ObjectDisposedException.ThrowIf(disposed, this);
            return Result(new Slot(value, HomeOf(value), isFed: true), keep: false);
        }
    }

    /// <summary>Releases the sessions. No run may be under way.</summary>
    public void Dispose()
    {
        lock (Gate)
        {
            disposed = true;
            sessions.ForEach(session => session.Dispose());
            devices.ForEach(device => device.Dispose());
        }
    }

    // Every tensor has one source, before its readers. An output that only passes a tensor on is dropped.
    void CheckWiring()
    {
        var made = inputs.ToHashSet();
        foreach (var stage in stages)
        {
            foreach (var port in stage.Inputs)
                if (!made.Contains(port.Tensor) && !overridable.Contains(port.Tensor))
                    throw new PipelineException(
                        $"{stage.Label} reads '{port.Tensor}', which nothing before it provides");
            foreach (var port in stage.Outputs)
                if (made.Contains(port.Tensor) && !stage.Inputs.Any(input => input.Tensor == port.Tensor))
                    throw new PipelineException($"{stage.Label} makes '{port.Tensor}', which already has a source");
            stage.Outputs.RemoveAll(port => !made.Add(port.Tensor));
        }
        foreach (var name in outputNames)
            if (!made.Contains(name)) throw new PipelineException($"no stage makes the output '{name}'");
    }

    void CheckFiles(bool checkHashes)
    {
        foreach (var (name, hash) in stages.SelectMany(stage => stage.Hashes))
        {
            var path = Path.Combine(folder, name);
            if (!File.Exists(path)) throw new PipelineException($"{path}: is missing, but pipeline.json lists it");
            if (!checkHashes || hash == "") continue;
            using var file = File.OpenRead(path);
            if (!Convert.ToHexString(SHA256.HashData(file)).Equals(hash, StringComparison.OrdinalIgnoreCase))
                throw new PipelineException(
                    $"{path}: has changed since it was split (wrong hash); split the model again");
        }
    }

    void ApplyOptions(PipelineOptions options)
    {
        if (options.Threads < 0) throw new PipelineException("`Threads` must be a whole number from 0");
        var keys = Provider.Rows().Select(row => Text(row, "key")).Union(stages.Select(stage => stage.Provider.Key));
        foreach (var key in options.ProviderOptions.Keys)
            if (!keys.Contains(key))
                throw new PipelineException($"unknown provider '{key}'; the known ones are {Quoted(keys)}");
        foreach (var stage in stages)
        {
            if (stage.Settings.Threads == 0) stage.Settings = stage.Settings with { Threads = options.Threads };
            if (options.ProviderOptions.TryGetValue(stage.Provider.Key, out var given))
                stage.ProviderOptions = Overlaid(stage.ProviderOptions, given);
        }
    }

    void Open(Stage stage, bool allowCpu)
    {
        try
        {
            // Other options may mean another adapter, whose memory is not this one's.
            var device = devices.Find(each =>
                each.Provider.Key == stage.Provider.Key && each.Options.ToHashSet().SetEquals(stage.ProviderOptions));
            if (device is null) devices.Add(device = new Device(stage.Provider, stage.ProviderOptions));
            stage.Device = device;
            CheckRelease(stage);
            LocatePorts(stage, SessionOf(stage, overrides: false));
        }
        catch (ProviderUnavailableException error)
        {
            if (!allowCpu || stage.Provider.Name == Cpu)
                throw new ProviderUnavailableException(
                    $"{stage.Label}: {error.Message}. Or use the CPU (AllowCpu)", error);
            (stage.Provider, stage.ProviderOptions) = (devices[0].Provider, new());
            Open(stage, allowCpu);
        }
        catch (Exception error) when (error is OnnxRuntimeException or PipelineException or JsonException)
        {
            throw new PipelineException($"{stage.Label} failed to load: {Cause(error)}", error);
        }
    }

    // `split --single-file` places nodes with an entry that releases before 1.25 ignore.
    static void CheckRelease(Stage stage)
    {
        var placesNodes = stage.Settings.Config.ContainsKey("session.layer_assignment_settings");
        if (placesNodes && stage.Provider.Name != Cpu && OrtEnv.Instance().GetVersionString().StartsWith("1.24."))
            throw new ProviderUnavailableException("ONNX Runtime 1.24 would ignore its placement; upgrade it");
    }

    // Holds the ports against the session, which knows best where each output is made.
    static void LocatePorts(Stage stage, InferenceSession session)
    {
        var lacking = stage.Inputs.Select(port => port.Name)
            .Except(session.InputNames).Except(session.OverridableInitializerMetadata.Keys)
            .Concat(stage.Outputs.Select(port => port.Name).Except(session.OutputNames));
        if (lacking.FirstOrDefault() is { } name)
            throw new PipelineException($"the manifest lists '{name}', which the file lacks");
        foreach (var port in stage.Inputs) port.OnDevice &= stage.Provider.HasMemory;
        using var memories = stage.Provider.HasMemory ? session.GetMemoryInfosForOutputs() : null;
        var names = session.OutputNames.ToList();
        foreach (var port in stage.Outputs)
        {
            var type = session.OutputMetadata[port.Name];
            port.OnDevice = memories is not null && stage.Device.Owns(memories[names.IndexOf(port.Name)]);
            port.IsNumbers = type.OnnxValueType == OnnxValueType.ONNX_TYPE_TENSOR && !type.IsString;
        }
    }

    // From the whole manifest, never from the stages that one call needs.
    void ClassifyInputs()
    {
        var readers = stages
            .SelectMany(stage => stage.Inputs.Where(port => port.OnDevice), (stage, port) => (stage, port))
            .ToLookup(each => (each.stage.Device, each.port.Tensor));
        var steady = stages.Where(stage => !stage.Inputs.Any(HasDefault))
            .SelectMany(stage => stage.Outputs.Where(port => port.Stays), (stage, port) => (stage.Device, port.Tensor))
            .ToHashSet();
        foreach (var group in readers)
            foreach (var (_, port) in group)
                (port.IsShared, port.IsSteady) = (group.Count() > 1, steady.Contains(group.Key));
    }

    // The stages that the outputs depend on, in running order.
    Stack<Step> Schedule(IEnumerable<string> outputs, Dictionary<string, Slot> fed)
    {
        var needed = outputs.ToHashSet();
        var steps = new Stack<Step>();
        foreach (var stage in Enumerable.Reverse(stages))
        {
            var ports = stage.Outputs.FindAll(port => needed.Contains(port.Tensor) && !fed.ContainsKey(port.Tensor));
            if (ports.Count > 0)
                steps.Push(new Step(stage, ports, stage.Inputs.Select(port => port.Tensor).Where(needed.Add).ToList()));
        }
        var missing = required.Where(name => needed.Contains(name) && !fed.ContainsKey(name)).ToList();
        if (missing.Count > 0) throw new PipelineException($"required inputs are missing: {Quoted(missing)}");
        return steps;
    }

    // Each tensor stays where it is made. DirectML would download none of a run's outputs if one were empty.
    void RunStage(Stage stage, List<Port> ports, Dictionary<string, Slot> slots, bool keepsOutputs,
        RunOptions? runOptions)
    {
        var given = stage.Inputs.FindAll(port => slots.ContainsKey(port.Tensor));
        var feeds = given.ConvertAll(port => (port.Name, Feed(stage.Device, port, slots[port.Tensor], keepsOutputs)));
        var overrides = stage.Provider.BakesDefaults && given.Any(HasDefault);
        // DirectML also gives no value for an output that is such an input's default.
        overrides |= stage.Provider.Name == DirectML && ports.Any(HasDefault);
        OrtValue?[] results;
        try
        {
            var outputs = ports.ConvertAll(port => (port.Name, port.Stays));
            results = stage.Device.Run(SessionOf(stage, overrides), feeds, outputs, runOptions);
        }
        catch (OnnxRuntimeException error) when (stage.Provider.SpoiledBy != "")
        {
            lock (sessions)
                if (error.Message.Contains(stage.Provider.SpoiledBy)) stage.Session = null;
            throw;
        }
        var downloaded = new List<OrtValue>();
        foreach (var (port, value) in ports.Zip(results))
        {
            if (value is null) continue;
            slots[port.Tensor] = new Slot(value, port.Stays ? stage.Device : null, isFed: false);
            if (port.OnDevice && !port.Stays) downloaded.Add(value);
        }
        if (stage.Provider.Name == DirectML) CheckDownloaded(downloaded);
    }

    // The value for an input. A lone reader's session uploads it just as well as we would.
    //
    // A fused DirectML graph binds an input again only when its buffer's id changes, and each allocator counts
    // ids from 1. Fed from two allocators, it can go on reading an old buffer, with no error. So an input whose
    // source may vary keeps the allocator of its first run: its session's, by way of the host, or `Upload`'s.
    static OrtValue Feed(Device device, Port port, Slot slot, bool keepsOutputs)
    {
        if (!port.OnDevice || !IsNumbers(slot.Value)) return slot.OnHost();
        var isThere = slot.Home == device;
        if (device.Provider.Name == DirectML && !port.IsSteady)
        {
            port.IsCopied ??= isThere || port.IsShared || keepsOutputs;
            return port.IsCopied.Value ? slot.UploadedTo(device) : slot.OnHost();
        }
        if (isThere) return slot.Value;
        return port.IsShared ? slot.UploadedTo(device) : slot.OnHost();
    }

    // DirectML downloads the tensors of a run's sequences together, and gives up at an empty one with no error.
    static void CheckDownloaded(List<OrtValue> values)
    {
        var emptiness = new HashSet<bool>();
        void Look(OrtValue tensor, int _) => emptiness.Add(tensor.GetTensorTypeAndShape().ElementCount == 0);
        foreach (var value in values)
        {
            if (value.IsTensor) Look(value, 0);
            else value.ProcessSequence(Look, OrtAllocator.DefaultInstance);
        }
        if (emptiness.Count > 1)
            throw new PipelineException(
                "DirectML cannot download a sequence with an empty tensor; split with --pin '*Sequence*=cpu'");
    }

    // With `overrides`, a second session that reads what is fed: the provider's if it can, or else the CPU's.
    InferenceSession SessionOf(Stage stage, bool overrides)
    {
        lock (sessions)
        {
            ref var session = ref overrides ? ref stage.OverridingSession : ref stage.Session;
            if (session is not null) return session;
            var (device, settings) = (stage.Device, stage.Settings);
            if (overrides && stage.Provider.UnbakingConfig.Count > 0)
            {
                settings = settings with { Config = Overlaid(settings.Config, stage.Provider.UnbakingConfig) };
            }
            else if (overrides)
            {
                Trace.TraceWarning($"{stage.Label} runs on the CPU when an input with a default is fed");
                (device, settings) = (devices[0], settings with { Config = new() });
            }
            sessions.Add(session = device.Open(Path.Combine(folder, stage.File), settings));
            return session;
        }
    }

    // An output that is an input is copied, since the caller may fill that buffer again.
    OrtValue Result(Slot slot, bool keep)
    {
        var value = slot.Value;
        if (slot.Home is not null && !keep) return slot.Release(slot.OnHost());
        if (!slot.IsFed) return slot.Release(value);
        if (slot.Home is not null) return devices[0].Share(value);
        return Clone(value);
    }

    // A sequence is cloned too, since its tensors may lie in arrays that only the caller's value pins.
    OrtValue Clone(OrtValue value)
    {
        var allocator = OrtAllocator.DefaultInstance;
        if (!value.IsTensor)
        {
            var items = Enumerable.Range(0, value.GetValueCount()).Select(i => value.GetValue(i, allocator)).ToArray();
            if (value.OnnxType == OnnxValueType.ONNX_TYPE_MAP) return OrtValue.CreateMap(ref items[0], ref items[1]);
            return items.Length == 0 ? devices[0].Share(value) : OrtValue.CreateSequence(items.ToList());
        }
        var info = value.GetTensorTypeAndShape();
        if (info.IsString)
        {
            var texts = OrtValue.CreateTensorWithEmptyStrings(allocator, info.Shape);
            for (var i = 0; i < info.ElementCount; i++)
                texts.StringTensorSetElementAt(value.GetStringElementAsSpan(i), i);
            return texts;
        }
        var copy = OrtValue.CreateAllocatedTensorValue(allocator, info.ElementDataType, info.Shape);
        value.GetTensorMutableRawData().CopyTo(copy.GetTensorMutableRawData());
        return copy;
    }

    Device? HomeOf(OrtValue value)
    {
        if (!value.IsTensor) return null;
        using var memory = value.GetTensorMemoryInfo();
        if (IsHost(memory)) return null;
        return devices.Find(device => device.Owns(memory))
            ?? throw new PipelineException($"a value is in the memory {memory.Name}, which no stage uses");
    }

    bool HasDefault(Port port) => overridable.Contains(port.Tensor);

    static bool IsHost(OrtMemoryInfo memory) =>
        memory.Name.StartsWith("Cpu") || memory.GetDeviceMemoryType() == OrtDeviceMemoryType.HOST_ACCESSIBLE;

    static bool IsNumbers(OrtValue value) => value.IsTensor && !value.GetTensorTypeAndShape().IsString;

    static void CheckKnown(string role, IEnumerable<string> names, IEnumerable<string> known)
    {
        if (names.Except(known).FirstOrDefault() is { } name)
            throw new PipelineException($"unknown {role} '{name}'; the model has {Quoted(known)}");
    }

    static string Cause(Exception error) => error.Message.Contains(NoNpuFallback)
        ? "OpenVINO cannot compile the model for the NPU, and would run it on its CPU device"
        : error.Message;

    static string Quoted(IEnumerable<string> names) => string.Join(", ", names.Select(name => $"'{name}'"));

    static Strings Overlaid(Strings under, Strings over) =>
        over.UnionBy(under, entry => entry.Key).ToDictionary(entry => entry.Key, entry => entry.Value);

    static T Get<T>(JsonNode entry, string key) =>
        (entry[key] ?? throw new PipelineException($"`{key}` is missing")).Deserialize<T>()!;

    static string Text(JsonNode? entry, string key, string otherwise = "") => (string?)entry?[key] ?? otherwise;

    static Strings Table(JsonNode? entry, string key) => entry?[key].Deserialize<Strings>() ?? new();

    // `Frees` are the tensors that no later step reads.
    sealed record Step(Stage Stage, List<Port> Outputs, List<string> Frees);

    sealed record Settings(GraphOptimizationLevel Optimization, int Threads, Strings Config);

    sealed class Provider(JsonObject row, string name)
    {
        public readonly string Key = Text(row, "key"), Name = name, Title = Text(row, "title", name);
        // Its tensors can stay in a memory of its own.
        public readonly bool HasMemory = Text(row, "memory") != "";
        // It needs memory patterns off.
        public readonly bool Sequential = (bool?)row["sequential"] ?? false;
        // All its sessions take one thread at a time.
        public readonly bool SingleThreaded = (bool?)row["single_threaded"] ?? false;
        // It ignores a value for an input that has a default, but with `UnbakingConfig`.
        public readonly bool BakesDefaults = (bool?)row["bakes_defaults"] ?? false;
        public readonly Strings UnbakingConfig = Table(row, "unbaking_config");
        // After an error that holds this text, its session gives garbage.
        public readonly string SpoiledBy = Text(row, "spoiled_by");

        public static List<JsonObject> Rows() =>
            JsonNode.Parse(KnownProviders)!.AsArray().Select(known => known!.AsObject()).ToList();

        // A manifest of format 2 describes a provider that its name does not tell.
        public static Provider Find(string name, JsonObject? description = null)
        {
            if (description is null)
                return new(Rows().Find(known => Text(known, "name") == name)
                    ?? throw new PipelineException($"unknown provider '{name}'"), name);
            var row = Rows().Find(known => Text(known, "key") == Get<string>(description, "key")) ?? new();
            foreach (var (key, value) in description) row[key] = value?.DeepClone();
            return new(row, name);
        }
    }

    sealed class Port(JsonObject entry)
    {
        public readonly string Name = Get<string>(entry, "name");  // In the stage's file.
        public readonly string Tensor = Get<string>(entry, "tensor");  // In the pipeline.
        public bool OnDevice = Get<string>(entry, "memory") == "device";
        public bool IsNumbers;  // An output that is a tensor of numbers. No other value stays on a device.
        public bool IsShared;  // An input that other ports read on the same device.
        public bool IsSteady;  // An input that one session of the same device makes in every run.
        public bool? IsCopied;  // On DirectML, whether an input comes through `Device.Upload`.

        public bool Stays => OnDevice && IsNumbers;
    }

    sealed class Stage
    {
        public readonly string File, Label;
        public readonly Strings Hashes;  // Of `File`, and of each data file.
        public readonly List<Port> Inputs, Outputs;
        public Provider Provider;
        public Strings ProviderOptions;
        public Settings Settings;
        public Device Device = null!;
        public InferenceSession? Session, OverridingSession;

        public Stage(JsonObject entry, int index)
        {
            File = Get<string>(entry, "file");
            Provider = Provider.Find(Get<string>(entry, "provider"), entry["provider_description"]?.AsObject());
            Label = $"stage {index} ({File}, {Provider.Title})";
            ProviderOptions = Table(entry, "provider_options");
            Hashes = Overlaid(Table(entry, "data"), new() { [File] = Text(entry, "sha256") });
            foreach (var name in Hashes.Keys)
                if (name.Split('/', '\\') is ["", ..] || name.Split('/', '\\').Contains("..") || name.Contains(':'))
                    throw new PipelineException($"'{name}' is not inside the pipeline's folder");
            var settings = entry["session_options"];
            var level = Text(settings, "optimization", "all") switch
            {
                "disable" => GraphOptimizationLevel.ORT_DISABLE_ALL,
                "basic" => GraphOptimizationLevel.ORT_ENABLE_BASIC,
                "extended" => GraphOptimizationLevel.ORT_ENABLE_EXTENDED,
                "all" => GraphOptimizationLevel.ORT_ENABLE_ALL,
                var other => throw new PipelineException($"unknown optimization '{other}'"),
            };
            Settings = new(level, (int?)settings?["threads"] ?? 0, Table(settings, "config"));
            Inputs = Get<JsonObject[]>(entry, "inputs").Select(port => new Port(port)).ToList();
            Outputs = Get<JsonObject[]>(entry, "outputs").Select(port => new Port(port)).ToList();
        }
    }

    // A value during one run, with the copies made of it. A null `Home` means host memory.
    sealed class Slot(OrtValue value, Device? home, bool isFed) : IDisposable
    {
        public readonly OrtValue Value = value;
        public readonly Device? Home = home;
        public readonly bool IsFed = isFed;
        readonly Dictionary<Device, OrtValue> uploaded = new();
        OrtValue? downloaded, released;

        public OrtValue OnHost() => Home is null ? Value : downloaded ??= Home.Download(Value);

        public OrtValue UploadedTo(Device device)
        {
            if (!uploaded.ContainsKey(device)) uploaded[device] = device.Upload(Home == device ? Value : OnHost());
            return uploaded[device];
        }

        // Hands one of its values to the caller, who then disposes it.
        public OrtValue Release(OrtValue result) => released = result;

        public void Dispose()
        {
            foreach (var owned in uploaded.Values.Append(downloaded).Append(IsFed ? null : Value))
                if (owned != released) owned?.Dispose();
        }
    }

    // One provider with one set of options. It opens sessions, and copies tensors to and from its memory.
    sealed class Device : IDisposable
    {
        public readonly Provider Provider;
        public readonly Strings Options;
        readonly Strings settled;  // The options as the provider gets them.
        readonly OrtEpDevice? plugin;
        readonly OrtMemoryInfo? memory;
        readonly Dictionary<(TensorElementType, bool), InferenceSession> copiers = new();

        public Device(Provider provider, Strings options)
        {
            (Provider, Options, settled) = (provider, options, new(options));
            if (provider.Name == Cpu) return;
            plugin = FindPlugin();
            if (plugin is not null) SettlePluginOptions();
            else if (provider.Key == "openvino-plugin" ||
                !OrtEnv.Instance().GetAvailableProviders().Contains(provider.Name))
                throw new ProviderUnavailableException($"{provider.Title} is not in this ONNX Runtime; " +
                    $"use a package that has it, or register its plugin as {provider.Name}");
            else if (provider.Name == OpenVino) ForbidNpuFallback();
            // A session is asked, since the name of a provider's memory changes between releases.
            if (provider.HasMemory) memory = CheckStarts(copies: true).GetMemoryInfosForOutputs()[0];
        }

        public bool Owns(OrtMemoryInfo other) =>
            memory is not null && !IsHost(other) && other.Name == memory.Name && other.Id == memory.Id;

        public InferenceSession Open(string file, Settings settings)
        {
            try
            {
                using var options = MakeOptions(settings);
                return new InferenceSession(file, options);
            }
            catch (OnnxRuntimeException)
            {
                CheckStarts(copies: false);
                throw;
            }
        }

        // Runs a session of this device. `Stays` leaves an output in its memory. An empty optional gives null.
        public OrtValue?[] Run(InferenceSession session, IEnumerable<(string Name, OrtValue Value)> feeds,
            List<(string Name, bool Stays)> outputs, RunOptions? runOptions = null)
        {
            using var binding = session.CreateIoBinding();
            foreach (var (name, value) in feeds) binding.BindInput(name, value);
            foreach (var (name, stays) in outputs)
                binding.BindOutputToDevice(name, stays ? memory! : OrtMemoryInfo.DefaultInstance);
            using var defaults = new RunOptions();
            session.RunWithBinding(runOptions ?? defaults, binding);
            // Each DirectML session has a command queue of its own.
            if (Provider.Name == DirectML) binding.SynchronizeBoundOutputs();
            var types = outputs.Select(output => session.OutputMetadata[output.Name].OnnxValueType);
            return types.Contains(OnnxValueType.ONNX_TYPE_OPTIONAL)
                ? Optionals.GetOutputValues(binding)
                : binding.GetOutputValues().ToArray();
        }

        // On DirectML it always makes a new buffer from the one allocator, even for a value on the device.
        public OrtValue Upload(OrtValue value) => Copy(value, copies: Provider.Name == DirectML, toDevice: true);

        public OrtValue Download(OrtValue value) => Copy(value, copies: false, toDevice: false);

        // A second handle to a value of any kind, which only a binding can give.
        public OrtValue Share(OrtValue value)
        {
            using var binding = Copier(TensorElementType.Float, copies: false).CreateIoBinding();
            binding.BindOutput("x", value);
            return binding.GetOutputValues()[0];
        }

        public void Dispose()
        {
            foreach (var session in copiers.Values) session.Dispose();
        }

        string Option(string key) => Options.GetValueOrDefault(key, "");

        // `device_type` is OpenVINO's spelling, such as GPU.1. Without one, the plugin's first device is taken.
        OrtEpDevice? FindPlugin()
        {
            var listed = OrtEnv.Instance().GetEpDevices()
                .Where(each => each.EpName == Provider.Name && each.EpMetadata.Entries.ContainsKey("library_path"))
                // A virtual device compiles, and cannot run.
                .Where(each => each.HardwareDevice.Metadata.Entries.GetValueOrDefault("is_virtual") != "1")
                // QNN lists a CPU and a GPU too.
                .OrderBy(each => Provider.Name == Qnn && each.HardwareDevice.Type != OrtHardwareDeviceType.NPU)
                .ToList();
            if (listed.Count == 0) return null;
            var wanted = Option("device_type");
            var index = int.TryParse(wanted.Split('.').ElementAtOrDefault(1), out var number) ? number : 0;
            if (Provider.Key == "openvino")
                Trace.TraceWarning("the OpenVINO plugin places nodes otherwise; split again for openvino-plugin");
            return listed.Where(each => wanted == "" || wanted.StartsWith(each.HardwareDevice.Type.ToString()))
                .ElementAtOrDefault(index)
                ?? throw new ProviderUnavailableException($"{Provider.Title} finds no {wanted}; install the driver");
        }

        // The device is chosen apart, and OpenVINO's plugin reads a precision only in load_config.
        void SettlePluginOptions()
        {
            settled.Remove("device_type");
            if (Provider.Name == Qnn && !Options.ContainsKey("backend_path")) settled.TryAdd("backend_type", "htp");
            if (Provider.Name == OpenVino && Option("precision") is "FP16" or "FP32")
            {
                var kind = Option("device_type") == "" ? "CPU" : Option("device_type")[..3];
                AddLoadConfig(kind, "INFERENCE_PRECISION_HINT", "f" + Option("precision")[2..]);
                settled.Remove("precision");
            }
        }

        // What does not compile for the NPU goes to OpenVINO's CPU device with no error. So that device gets a
        // setting that it refuses, which it reads only when it is asked to stand in.
        void ForbidNpuFallback()
        {
            if (Option("device_type").StartsWith("NPU")) AddLoadConfig("CPU", "PERFORMANCE_HINT", NoNpuFallback);
        }

        void AddLoadConfig(string kind, string key, string value)
        {
            var config = JsonNode.Parse(Option("load_config") == "" ? "{}" : Option("load_config"))!;
            config[kind] ??= new JsonObject();
            config[kind]![key] ??= value;
            settled["load_config"] = config.ToJsonString();
        }

        // A provider that fails even on a trivial model lacks its device.
        InferenceSession CheckStarts(bool copies)
        {
            try
            {
                return Copier(TensorElementType.Float, copies);
            }
            catch (OnnxRuntimeException error)
            {
                throw new ProviderUnavailableException($"{Provider.Title} cannot start with the options " +
                    $"{JsonSerializer.Serialize(Options)} ({Cause(error)}); check them and the driver", error);
            }
        }

        SessionOptions MakeOptions(Settings settings)
        {
            var made = new SessionOptions
            {
                // Errors are thrown; the log would repeat them.
                LogSeverityLevel = OrtLoggingLevel.ORT_LOGGING_LEVEL_FATAL,
                GraphOptimizationLevel = settings.Optimization,
                IntraOpNumThreads = settings.Threads,
                EnableMemoryPattern = !Provider.Sequential,
            };
            foreach (var (key, value) in settings.Config) made.AddSessionConfigEntry(key, value);
            if (plugin is not null)
            {
                made.AppendExecutionProvider(OrtEnv.Instance(), [plugin], settled);
            }
            else if (Provider.Name == Cuda)
            {
                using var cuda = new OrtCUDAProviderOptions();
                cuda.UpdateOptions(settled);
                made.AppendExecutionProvider_CUDA(cuda);
            }
            else if (Provider.Name != Cpu)
            {
                // With no device_id, DirectML then takes the adapter that Windows ranks as the fastest, not adapter 0.
                made.AppendExecutionProvider(Provider.Name, settled);
            }
            return made;
        }

        InferenceSession Copier(TensorElementType type, bool copies)
        {
            lock (copiers)
            {
                if (copiers.TryGetValue((type, copies), out var session)) return session;
                using var options = MakeOptions(new(GraphOptimizationLevel.ORT_ENABLE_ALL, 1, new()));
                return copiers[(type, copies)] = new InferenceSession(CopierModel(type, copies), options);
            }
        }

        // Running a model that only passes a tensor on is the one way to copy that every provider has.
        OrtValue Copy(OrtValue value, bool copies, bool toDevice)
        {
            var session = Copier(value.GetTensorTypeAndShape().ElementDataType, copies);
            return Run(session, [("x", value)], [(copies ? "y" : "x", toDevice)])[0]!;
        }

        // A serialised ModelProto whose output is its input `x`, or with `copies` the Identity of it, `y`.
        static byte[] CopierModel(TensorElementType elementType, bool copies)
        {
            static string Number(int field, int value) => $"{(char)(field << 3)}{(char)value}";
            static string Message(int field, string body) => $"{(char)(field << 3 | 2)}{(char)body.Length}{body}";
            var type = Message(2, Message(1, Number(1, (int)elementType)));
            var node = copies ? Message(1, Message(1, "x") + Message(2, "y") + Message(4, "Identity")) : "";
            var ports = Message(11, Message(1, "x") + type) + Message(12, Message(1, copies ? "y" : "x") + type);
            return Encoding.Latin1.GetBytes(
                Number(1, 8) + Message(7, node + Message(2, "move") + ports) + Message(8, Number(2, 13)));
        }
    }

    // ONNX Runtime's C# API crashes on an optional output that has no value, and cannot ask whether one has.
    // So its C API is asked, whose functions keep their places in the table OrtApi in every release.
    static class Optionals
    {
        const int AllocatorFree = 76, ReleaseValue = 96, GetBoundOutputValues = 140, HasValue = 192;

        public static OrtValue?[] GetOutputValues(OrtIoBinding binding)
        {
            var (names, allocator) = (binding.GetOutputNames(), OrtAllocator.DefaultInstance.DangerousGetHandle());
            var getValues = Api<GetValuesCall>(GetBoundOutputValues);
            if (getValues(binding.DangerousGetHandle(), allocator, out var array, out _) != 0)
                throw new PipelineException("its outputs cannot be read");
            var empty = new List<int>();
            for (var i = 0; i < names.Length; i++)
            {
                var handle = Marshal.ReadIntPtr(array, i * nint.Size);
                Api<HasValueCall>(HasValue)(handle, out var hasValue);
                Api<ReleaseCall>(ReleaseValue)(handle);
                if (hasValue == 0) empty.Add(i);
            }
            Api<FreeCall>(AllocatorFree)(allocator, array);
            using var placeholder = OrtValue.CreateTensorValueFromMemory(new float[1], [1]);
            foreach (var i in empty) binding.BindOutput(names[i], placeholder);
            OrtValue?[] values = binding.GetOutputValues().ToArray();
            foreach (var i in empty)
            {
                values[i]!.Dispose();
                values[i] = null;
            }
            return values;
        }

        static T Api<T>(int place) => Function<T>(Function<GetApiCall>(OrtGetApiBase(), 0)(24), place);

        static T Function<T>(nint table, int place) =>
            Marshal.GetDelegateForFunctionPointer<T>(Marshal.ReadIntPtr(table, place * nint.Size));

        [DllImport("onnxruntime")]
        static extern nint OrtGetApiBase();

        delegate nint GetApiCall(uint version);
        delegate nint GetValuesCall(nint binding, nint allocator, out nint values, out nuint count);
        delegate nint HasValueCall(nint value, out int hasValue);
        delegate nint FreeCall(nint allocator, nint memory);
        delegate void ReleaseCall(nint value);
    }
}
