// Runs the stages that `partition split` wrote, as if they were one session. From onnx-partition (MIT).
// It needs C++20, nlohmann/json, and ONNX Runtime 1.24 or later.
//
//   onnx_partition::Pipeline pipeline(env, "stages", {.allow_cpu = true});
//   std::map<std::string, Ort::Value> outputs = pipeline.Run(feeds);
//
// Register a provider's plugin first: env.RegisterExecutionProviderLibrary("WebGpuExecutionProvider", path).

#pragma once

#include <onnxruntime_cxx_api.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cctype>
#include <cstdint>
#include <cstdlib>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <iostream>
#include <map>
#include <memory>
#include <mutex>
#include <nlohmann/json.hpp>
#include <optional>
#include <set>
#include <stdexcept>
#include <string>
#include <unordered_map>
#include <utility>
#include <vector>

namespace onnx_partition {

using Values = std::map<std::string, Ort::Value>;

// A damaged folder, a wrong call, or a stage that failed.
struct Error : std::runtime_error {
  using std::runtime_error::runtime_error;
};

// A stage's provider is not in this ONNX Runtime, or found no device.
struct ProviderUnavailable : Error {
  using Error::Error;
};

struct Options {
  // Runs a stage on the CPU when its provider is unavailable. `Pipeline::Providers` tells which did.
  bool allow_cpu = false;
  // Laid over the manifest's, as in {{"dml", {{"device_id", "1"}}}}.
  std::map<std::string, std::map<std::string, std::string>> provider_options{};
  // The threads of each stage that has work for the CPU; 0 leaves it to ONNX Runtime.
  int threads = 0;
  // Reads every file once, to refuse one that has changed.
  bool check_hashes = true;
};

struct Request {
  // Empty for all. Only the stages that they need are run, and only their inputs are required.
  std::vector<std::string> outputs{};
  // Outputs that stay in the memory where they are made, such as a cache to feed to the next run.
  // Release them before the pipeline, and on DirectML and WebGPU never during another thread's run.
  std::vector<std::string> keep_on_device{};
  const Ort::RunOptions* run_options = nullptr;
};

namespace detail {

using Json = nlohmann::json;
using Names = std::vector<std::string>;
using Strings = std::unordered_map<std::string, std::string>;
using Path = std::filesystem::path;

inline constexpr int kFormat = 2;
inline constexpr char kNoNpuFallback[] = "NO_NPU_FALLBACK";

// How to run each provider, as onnx-partition's rules/KEY/provider.toml has it.
inline constexpr char kProviders[] = R"([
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
])";
inline constexpr char kCpu[] = "CPUExecutionProvider", kCuda[] = "CUDAExecutionProvider",
                      kDirectML[] = "DmlExecutionProvider", kOpenVino[] = "OpenVINOExecutionProvider",
                      kQnn[] = "QNNExecutionProvider";

inline bool Contains(const Names& names, const std::string& name) {
  return std::ranges::find(names, name) != names.end();
}

inline std::string Quoted(const Names& names) {
  std::string text;
  for (const auto& name : names) text += (text.empty() ? "'" : ", '") + name + "'";
  return text;
}

inline std::string Text(const Path& path) {
  const auto utf8 = path.u8string();
  return {utf8.begin(), utf8.end()};
}

inline Path Inside(const Path& folder, const std::string& name) {
  return folder / std::u8string(name.begin(), name.end());
}

inline std::string Cause(const std::exception& error) {
  const std::string text = error.what();
  if (text.find(kNoNpuFallback) == std::string::npos) return text;
  return "OpenVINO cannot compile the model for the NPU, and would run it on its CPU device";
}

// SHA-256 (FIPS 180-4), which the standard library lacks.

inline void HashBlock(std::array<uint32_t, 8>& state, const unsigned char* block) {
  static constexpr uint32_t kRounds[64] = {
      0x428a2f98, 0x71374491, 0xb5c0fbcf, 0xe9b5dba5, 0x3956c25b, 0x59f111f1, 0x923f82a4, 0xab1c5ed5,
      0xd807aa98, 0x12835b01, 0x243185be, 0x550c7dc3, 0x72be5d74, 0x80deb1fe, 0x9bdc06a7, 0xc19bf174,
      0xe49b69c1, 0xefbe4786, 0x0fc19dc6, 0x240ca1cc, 0x2de92c6f, 0x4a7484aa, 0x5cb0a9dc, 0x76f988da,
      0x983e5152, 0xa831c66d, 0xb00327c8, 0xbf597fc7, 0xc6e00bf3, 0xd5a79147, 0x06ca6351, 0x14292967,
      0x27b70a85, 0x2e1b2138, 0x4d2c6dfc, 0x53380d13, 0x650a7354, 0x766a0abb, 0x81c2c92e, 0x92722c85,
      0xa2bfe8a1, 0xa81a664b, 0xc24b8b70, 0xc76c51a3, 0xd192e819, 0xd6990624, 0xf40e3585, 0x106aa070,
      0x19a4c116, 0x1e376c08, 0x2748774c, 0x34b0bcb5, 0x391c0cb3, 0x4ed8aa4a, 0x5b9cca4f, 0x682e6ff3,
      0x748f82ee, 0x78a5636f, 0x84c87814, 0x8cc70208, 0x90befffa, 0xa4506ceb, 0xbef9a3f7, 0xc67178f2};
  using std::rotr;
  uint32_t w[64];
  for (int i = 0; i < 16; ++i, block += 4)
    w[i] = uint32_t{block[0]} << 24 | uint32_t{block[1]} << 16 | uint32_t{block[2]} << 8 | block[3];
  for (int i = 16; i < 64; ++i)
    w[i] = w[i - 16] + (rotr(w[i - 15], 7) ^ rotr(w[i - 15], 18) ^ (w[i - 15] >> 3)) + w[i - 7] +
           (rotr(w[i - 2], 17) ^ rotr(w[i - 2], 19) ^ (w[i - 2] >> 10));
  auto [a, b, c, d, e, f, g, h] = state;
  for (int i = 0; i < 64; ++i) {
    const uint32_t t1 = h + (rotr(e, 6) ^ rotr(e, 11) ^ rotr(e, 25)) + ((e & f) ^ (~e & g)) + kRounds[i] + w[i];
    const uint32_t t2 = (rotr(a, 2) ^ rotr(a, 13) ^ rotr(a, 22)) + ((a & b) ^ (a & c) ^ (b & c));
    h = g, g = f, f = e, e = d + t1, d = c, c = b, b = a, a = t1 + t2;
  }
  const uint32_t mixed[8] = {a, b, c, d, e, f, g, h};
  for (size_t i = 0; i < 8; ++i) state[i] += mixed[i];
}

inline std::string FileHash(const Path& path) {
  constexpr size_t kBlock = 64, kChunk = 1024 * kBlock;
  std::array<uint32_t, 8> state = {0x6a09e667, 0xbb67ae85, 0x3c6ef372, 0xa54ff53a,
                                   0x510e527f, 0x9b05688c, 0x1f83d9ab, 0x5be0cd19};
  std::ifstream file(path, std::ios::binary);
  std::vector<unsigned char> chunk(kChunk);
  uint64_t bits = 0;
  while (file) {
    file.read(reinterpret_cast<char*>(chunk.data()), kChunk);
    bits += 8 * static_cast<uint64_t>(file.gcount());
    if (!file) {  // The last chunk is padded, and ends with the length.
      chunk.resize(static_cast<size_t>(file.gcount()));
      chunk.push_back(0x80);
      while (chunk.size() % kBlock != kBlock - 8) chunk.push_back(0);
      for (int shift = 56; shift >= 0; shift -= 8) chunk.push_back(static_cast<unsigned char>(bits >> shift));
    }
    for (size_t at = 0; at < chunk.size(); at += kBlock) HashBlock(state, &chunk[at]);
  }
  if (!file.eof()) throw Error(Text(path) + ": cannot be read");
  std::string digits;
  for (uint32_t word : state)
    for (int shift = 28; shift >= 0; shift -= 4) digits += "0123456789abcdef"[(word >> shift) & 15];
  return digits;
}

// The manifest, pipeline.json.

struct Provider {
  std::string key, name, title;
  bool has_memory;       // Its tensors can stay in a memory of its own.
  bool sequential;       // It needs memory patterns off.
  bool single_threaded;  // All its sessions take one thread at a time.
  bool bakes_defaults;   // It ignores a value for an input that has a default, but with `unbaking_config`.
  Strings unbaking_config;
  std::string spoiled_by;  // After an error that holds this text, its session gives garbage.
};

// A manifest of format 2 describes a provider that its name does not tell.
inline Provider FindProvider(const std::string& name, const Json& description = Json::object()) {
  const bool described = !description.empty();
  Json row = Json::object();
  for (const Json& known : Json::parse(kProviders))
    if (row.empty() && (described ? known["key"] == description.at("key") : known["name"] == name)) row = known;
  if (row.empty() && !described) throw Error("unknown provider '" + name + "'");
  row.update(description);
  return {row.at("key").get<std::string>(),
          name,
          row.value("title", name),
          !row.value("memory", "").empty(),
          row.value("sequential", false),
          row.value("single_threaded", false),
          row.value("bakes_defaults", false),
          row.value("unbaking_config", Strings{}),
          row.value("spoiled_by", "")};
}

struct Settings {
  GraphOptimizationLevel optimization = ORT_ENABLE_ALL;
  int threads = 1;
  Strings config{};
};

struct Port {
  std::string name;    // In the stage's file.
  std::string tensor;  // In the pipeline.
  bool on_device = false;
  bool is_numbers = false;  // An output that is a tensor of numbers. No other value stays on a device.
  bool is_shared = false;   // An input that other ports read on the same device.
  bool is_steady = false;   // An input that one session of the same device makes in every run.
  std::optional<bool> is_copied{};  // On DirectML, whether an input comes through `Device::Upload`.
};

class Device;

struct Stage {
  std::string file, label;
  Provider provider;
  Strings provider_options;
  Strings hashes;  // Of `file`, and of each data file.
  Settings settings;
  std::vector<Port> inputs, outputs;
  Device* device = nullptr;
  std::shared_ptr<Ort::Session> session, overriding_session;
};

inline std::vector<Port> ReadPorts(const Json& entries) {
  std::vector<Port> ports;
  for (const Json& entry : entries)
    ports.push_back({entry.at("name").get<std::string>(), entry.at("tensor").get<std::string>(),
                     entry.at("memory") == "device"});
  return ports;
}

inline Stage ReadStage(const Json& entry, size_t index) {
  Stage stage;
  stage.file = entry.at("file").get<std::string>();
  stage.provider = FindProvider(entry.at("provider").get<std::string>(),
                                entry.value("provider_description", Json::object()));
  stage.label = "stage " + std::to_string(index) + " (" + stage.file + ", " + stage.provider.title + ")";
  stage.provider_options = entry.value("provider_options", Strings{});
  stage.hashes = entry.value("data", Strings{});
  stage.hashes[stage.file] = entry.value("sha256", "");
  for (auto& [name, hash] : stage.hashes) {
    std::ranges::transform(hash, hash.begin(), [](unsigned char c) { return static_cast<char>(std::tolower(c)); });
    std::string parts = "/" + name + "/";
    std::ranges::replace(parts, '\\', '/');
    if (parts.starts_with("//") || parts.find("/../") != parts.npos || name.find(':') != name.npos)
      throw Error("'" + name + "' is not inside the pipeline's folder");
  }
  const std::map<std::string, GraphOptimizationLevel> levels = {
      {"disable", ORT_DISABLE_ALL}, {"basic", ORT_ENABLE_BASIC}, {"extended", ORT_ENABLE_EXTENDED},
      {"all", ORT_ENABLE_ALL}};
  const Json settings = entry.value("session_options", Json::object());
  const std::string level = settings.value("optimization", "all");
  if (!levels.contains(level)) throw Error("unknown optimization '" + level + "'");
  stage.settings = {levels.at(level), settings.value("threads", 0), settings.value("config", Strings{})};
  stage.inputs = ReadPorts(entry.at("inputs"));
  stage.outputs = ReadPorts(entry.at("outputs"));
  return stage;
}

inline void CheckFiles(const Path& folder, const std::vector<Stage>& stages, bool check_hashes) {
  for (const Stage& stage : stages)
    for (const auto& [name, hash] : stage.hashes) {
      const Path path = Inside(folder, name);
      if (std::error_code ignored; !std::filesystem::is_regular_file(path, ignored))
        throw Error(Text(path) + ": is missing, but pipeline.json lists it");
      if (check_hashes && !hash.empty() && FileHash(path) != hash)
        throw Error(Text(path) + ": has changed since it was split (wrong hash); split the model again");
    }
}

// Providers and their memory.

inline Ort::MemoryInfo HostMemory() { return Ort::MemoryInfo::CreateCpu(OrtDeviceAllocator, OrtMemTypeDefault); }

inline bool IsHost(Ort::ConstMemoryInfo memory) {
  return memory.GetDeviceType() == OrtMemoryInfoDeviceType_CPU ||
         memory.GetDeviceMemoryType() == OrtDeviceMemoryType_HOST_ACCESSIBLE;
}

inline bool IsNumbers(const Ort::TypeInfo& type) {
  return type.GetONNXType() == ONNX_TYPE_TENSOR &&
         type.GetTensorTypeAndShapeInfo().GetElementType() != ONNX_TENSOR_ELEMENT_DATA_TYPE_STRING;
}

// A serialised ModelProto whose output is its input `x`, or with `copies` the Identity of it, `y`.
inline std::string CopierModel(int element_type, bool copies) {
  auto number = [](int field, int value) {
    return std::string{static_cast<char>(field << 3), static_cast<char>(value)};
  };
  auto message = [](int field, const std::string& body) {
    return std::string{static_cast<char>(field << 3 | 2), static_cast<char>(body.size())} + body;
  };
  const std::string type = message(2, message(1, number(1, element_type)));
  const std::string node = copies ? message(1, message(1, "x") + message(2, "y") + message(4, "Identity")) : "";
  const std::string ports = message(11, message(1, "x") + type) + message(12, message(1, copies ? "y" : "x") + type);
  return number(1, 8) + message(7, node + message(2, "move") + ports) + message(8, number(2, 13));
}

// One provider with one set of options. It opens sessions, and copies tensors to and from its memory.
class Device {
 public:
  Device(Ort::Env& env, Provider wanted, Strings wanted_options)
      : provider(std::move(wanted)), options(std::move(wanted_options)), env_(env), settled_(options) {
    if (provider.name == kCpu) return;
    FindPlugin();
    if (plugin_) {
      SettlePluginOptions();
    } else if (provider.key == "openvino-plugin" || !Contains(Ort::GetAvailableProviders(), provider.name)) {
      throw ProviderUnavailable(provider.title + " is not in this ONNX Runtime; use a build that has it, or " +
                                "register its plugin as " + provider.name);
    } else if (provider.name == kOpenVino) {
      ForbidNpuFallback();
    }
    if (provider.has_memory) FindMemory();
  }

  const Provider provider;
  const Strings options;

  bool IsDirectML() const { return provider.name == kDirectML; }

  bool Owns(Ort::ConstMemoryInfo memory) const {
    return memory_ && !IsHost(memory) && memory.GetAllocatorName() == memory_.GetAllocatorName() &&
           memory.GetDeviceId() == memory_.GetDeviceId();
  }

  std::shared_ptr<Ort::Session> Open(const Path& file, const Settings& settings) {
    try {
      return std::make_shared<Ort::Session>(env_, file.c_str(), MakeOptions(settings));
    } catch (const Ort::Exception&) {
      CheckStarts(false);
      throw;
    }
  }

  // Runs a session of this device. Each output is a name, and whether it stays in the device's memory.
  std::vector<Ort::Value> Run(Ort::Session& session, const std::map<std::string, const Ort::Value*>& feeds,
                              const std::vector<std::pair<std::string, bool>>& outputs,
                              const Ort::RunOptions* run_options = nullptr) const {
    const Ort::MemoryInfo host = HostMemory();
    Ort::IoBinding binding(session);
    for (const auto& [name, value] : feeds) binding.BindInput(name.c_str(), *value);
    for (const auto& [name, stays] : outputs) binding.BindOutput(name.c_str(), stays ? memory_ : host.GetConst());
    const Ort::RunOptions defaults;
    session.Run(run_options ? *run_options : defaults, binding);
    if (IsDirectML()) binding.SynchronizeOutputs();  // Each of its sessions has a command queue of its own.
    return binding.GetOutputValues();
  }

  // On DirectML it always makes a new buffer from the one allocator, even for a value on the device.
  Ort::Value Upload(const Ort::Value& value) { return Copy(value, IsDirectML(), true); }

  Ort::Value Download(const Ort::Value& value) { return Copy(value, false, false); }

  // A second handle to a value of any kind, which only a binding can give.
  Ort::Value Share(const Ort::Value& value) {
    Ort::IoBinding binding(Copier(ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT, false));
    binding.BindOutput("x", value);
    return std::move(binding.GetOutputValues()[0]);
  }

 private:
  std::string Option(const std::string& key) const { return options.contains(key) ? options.at(key) : ""; }

  // `device_type` is OpenVINO's spelling, such as GPU.1. Without one, the plugin's first device is taken.
  void FindPlugin() {
    const std::map<OrtHardwareDeviceType, std::string> kinds = {
        {OrtHardwareDeviceType_CPU, "CPU"}, {OrtHardwareDeviceType_GPU, "GPU"}, {OrtHardwareDeviceType_NPU, "NPU"}};
    const std::string wanted = Option("device_type");
    std::vector<Ort::ConstEpDevice> devices;
    bool is_registered = false;
    for (const Ort::ConstEpDevice& each : env_.GetEpDevices()) {
      const char* is_virtual = each.Device().Metadata().GetValue("is_virtual");
      if (each.EpName() != provider.name || !each.EpMetadata().GetValue("library_path")) continue;
      if (is_virtual && std::string(is_virtual) == "1") continue;  // It compiles, and cannot run.
      is_registered = true;
      const std::string& kind = kinds.at(each.Device().Type());
      if (!wanted.empty() && !wanted.starts_with(kind)) continue;
      const bool goes_first = provider.name == kQnn && kind == "NPU";  // It lists a CPU and a GPU too.
      devices.insert(goes_first ? devices.begin() : devices.end(), each);
    }
    if (!is_registered) return;
    const size_t dot = wanted.find('.');
    const size_t index = dot == wanted.npos ? 0 : std::strtoul(wanted.c_str() + dot + 1, nullptr, 10);
    if (index >= devices.size())
      throw ProviderUnavailable(provider.title + " finds no " + wanted + "; install the driver");
    plugin_ = devices[index];
    if (provider.key == "openvino")
      std::clog << "onnx_partition: the OpenVINO plugin places nodes otherwise; split again for openvino-plugin\n";
  }

  // The device is chosen apart, and OpenVINO's plugin reads a precision only in load_config.
  void SettlePluginOptions() {
    settled_.erase("device_type");
    if (provider.name == kQnn && !options.contains("backend_path")) settled_.emplace("backend_type", "htp");
    const std::string precision = Option("precision"), kind = Option("device_type").substr(0, 3);
    if (provider.name == kOpenVino && (precision == "FP16" || precision == "FP32")) {
      AddLoadConfig(kind.empty() ? "CPU" : kind, "INFERENCE_PRECISION_HINT", "f" + precision.substr(2));
      settled_.erase("precision");
    }
  }

  // What does not compile for the NPU goes to OpenVINO's CPU device with no error. So that device gets a
  // setting that it refuses, which it reads only when it is asked to stand in.
  void ForbidNpuFallback() {
    if (Option("device_type").starts_with("NPU")) AddLoadConfig("CPU", "PERFORMANCE_HINT", kNoNpuFallback);
  }

  void AddLoadConfig(const std::string& kind, const std::string& key, const std::string& value) {
    const std::string given = Option("load_config");
    Json config = {{kind, {{key, value}}}};
    if (!given.empty()) config.merge_patch(Json::parse(given));
    settled_["load_config"] = config.dump();
  }

  // Asks a session, since the name of a provider's memory changes between releases.
  void FindMemory() {
    CheckStarts(true);
    memory_ = Copier(ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT, true).GetMemoryInfoForOutputs()[0];
  }

  // A provider that fails even on a trivial model lacks its device.
  void CheckStarts(bool copies) {
    try {
      Copier(ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT, copies);
    } catch (const Ort::Exception& error) {
      throw ProviderUnavailable(provider.title + " cannot start with the options " + Json(options).dump() + " (" +
                                Cause(error) + "); check them and the driver");
    }
  }

  Ort::SessionOptions MakeOptions(const Settings& settings) const {
    Ort::SessionOptions made;
    made.SetLogSeverityLevel(ORT_LOGGING_LEVEL_FATAL);  // Errors are thrown; the log would repeat them.
    made.SetGraphOptimizationLevel(settings.optimization);
    made.SetIntraOpNumThreads(settings.threads);
    for (const auto& [key, value] : settings.config) made.AddConfigEntry(key.c_str(), value.c_str());
    if (provider.sequential) made.DisableMemPattern();
    if (plugin_) {
      made.AppendExecutionProvider_V2(env_, {plugin_}, settled_);
    } else if (provider.name == kCuda) {
      Ort::CUDAProviderOptions cuda;
      cuda.Update(settled_);
      made.AppendExecutionProvider_CUDA_V2(*cuda);
    } else if (provider.name != kCpu) {
      // With no device_id, DirectML then takes the adapter that Windows ranks as the fastest, not adapter 0.
      made.AppendExecutionProvider(provider.name, settled_);
    }
    return made;
  }

  Ort::Session& Copier(ONNXTensorElementDataType type, bool copies) {
    const std::lock_guard lock(mutex_);
    if (!copiers_.contains({type, copies})) {
      const std::string model = CopierModel(type, copies);
      copiers_.try_emplace({type, copies}, env_, model.data(), model.size(), MakeOptions({}));
    }
    return copiers_.at({type, copies});
  }

  // Running a model that only passes a tensor on is the one way to copy that every provider has.
  Ort::Value Copy(const Ort::Value& value, bool copies, bool to_device) {
    Ort::Session& session = Copier(value.GetTensorTypeAndShapeInfo().GetElementType(), copies);
    return std::move(Run(session, {{"x", &value}}, {{copies ? "y" : "x", to_device}})[0]);
  }

  Ort::Env& env_;
  Strings settled_;  // The options as the provider gets them.
  Ort::ConstEpDevice plugin_{nullptr};
  Ort::ConstMemoryInfo memory_{nullptr};
  std::mutex mutex_;
  std::map<std::pair<ONNXTensorElementDataType, bool>, Ort::Session> copiers_;
};

// A value during one run, with the copies made of it. A null device means host memory.
struct Slot {
  Device* home = nullptr;
  const Ort::Value* fed = nullptr;
  Ort::Value made{nullptr}, downloaded{nullptr};
  std::map<Device*, Ort::Value> uploaded{};

  const Ort::Value& AtHome() const { return fed ? *fed : made; }

  const Ort::Value& OnHost() {
    if (home && !downloaded) downloaded = home->Download(AtHome());
    return home ? downloaded : AtHome();
  }

  const Ort::Value& UploadedTo(Device& device) {
    if (!uploaded.contains(&device)) uploaded.emplace(&device, device.Upload(home == &device ? AtHome() : OnHost()));
    return uploaded.at(&device);
  }
};

// DirectML downloads the tensors of a run's sequences together, and gives up at an empty one with no error.
inline void CheckDownloaded(const std::vector<const Ort::Value*>& values) {
  bool has_empty = false, has_full = false;
  auto look = [&](const Ort::Value& tensor) {
    (tensor.GetTensorTypeAndShapeInfo().GetElementCount() == 0 ? has_empty : has_full) = true;
  };
  for (const Ort::Value* value : values) {
    if (value->IsTensor()) {
      look(*value);
      continue;
    }
    for (size_t i = 0; i < value->GetCount(); ++i)
      look(value->GetValue(static_cast<int>(i), Ort::AllocatorWithDefaultOptions()));
  }
  if (has_empty && has_full)
    throw Error("DirectML cannot download a sequence with an empty tensor; split with --pin '*Sequence*=cpu'");
}

inline std::mutex single_thread;  // Held for each run of any pipeline with a single-threaded provider.

}  // namespace detail

// The stages in a folder, chained. Several threads may call `Run` at once. `env` must outlive it.
class Pipeline {
 public:
  Pipeline(Ort::Env& env, const std::filesystem::path& folder, const Options& options = {})
      : folder_(std::filesystem::absolute(folder)) {
    ReadManifest();
    detail::CheckFiles(folder_, stages_, options.check_hashes);
    ApplyOptions(options);
    const auto lock = Lock();
    devices_.push_back(std::make_unique<Device>(env, detail::FindProvider(detail::kCpu), detail::Strings{}));
    try {
      for (Stage& stage : stages_) Open(env, stage, options.allow_cpu);
    } catch (...) {
      Close();
      throw;
    }
    ClassifyInputs();
  }

  ~Pipeline() {
    const auto lock = Lock();
    Close();
  }

  // A feed may be in host memory or in a stage's device memory. Leave out an optional input that has no value;
  // such an output is left out too.
  Values Run(const Values& feeds, const Request& request = {}) {
    const Names& outputs = request.outputs.empty() ? outputs_ : request.outputs;
    for (const auto& name : outputs) CheckKnown("output", name, outputs_);
    for (const auto& name : request.keep_on_device) CheckKnown("output", name, outputs_);
    const auto lock = Lock();
    Slots slots;
    for (const auto& [name, value] : feeds) {
      CheckKnown("input", name, feedable_);
      if (value && value.HasValue()) slots.emplace(name, Slot{.home = HomeOf(value), .fed = &value});
    }
    for (const Step& step : Schedule(outputs, slots)) {
      try {
        RunStage(*step.stage, step.outputs, slots, request);
      } catch (const std::exception& error) {
        throw Error(step.stage->label + " failed: " + detail::Cause(error));
      }
      for (const auto& name : step.frees) slots.erase(name);
    }
    Values results;
    for (const auto& name : outputs)
      if (auto node = slots.extract(name))
        results.emplace(name, Result(node.mapped(), detail::Contains(request.keep_on_device, name)));
    return results;
  }

  // A copy in host memory of an output that was kept on the device.
  Ort::Value ToHost(const Ort::Value& value) {
    const auto lock = Lock();
    Slot slot{.home = HomeOf(value), .fed = &value};
    return Result(slot, false);
  }

  // The provider that really runs each stage, in order.
  std::vector<std::string> Providers() const {
    Names names;
    for (const Stage& stage : stages_) names.push_back(stage.device->provider.name);
    return names;
  }

  // pipeline.json, whose `inputs`, `outputs`, `types` and `metadata` describe the original model.
  const nlohmann::json& Manifest() const { return manifest_; }

 private:
  using Device = detail::Device;
  using Names = detail::Names;
  using Port = detail::Port;
  using Slot = detail::Slot;
  using Slots = std::map<std::string, Slot>;
  using Stage = detail::Stage;

  struct Step {
    Stage* stage;
    std::vector<const Port*> outputs{};
    Names frees{};  // The tensors that no later step reads.
  };

  void ReadManifest() {
    const auto path = folder_ / "pipeline.json";
    std::ifstream file(path, std::ios::binary);
    if (!file)
      throw Error(detail::Text(folder_) + ": has no pipeline.json; give the folder that `partition split` wrote");
    try {
      manifest_ = detail::Json::parse(file);
      if (const int format = manifest_.at("format").get<int>(); format > detail::kFormat)
        throw Error("format " + std::to_string(format) + " is newer than this runner reads; " +
                    "take the runner from the `partition split --runner cpp` that wrote it");
      outputs_ = manifest_.at("outputs").get<Names>();
      overridable_ = manifest_.value("overridable", Names{});
      feedable_ = manifest_.at("inputs").get<Names>();
      const detail::Json types = manifest_.value("types", detail::Json::object());
      for (const auto& name : feedable_)
        if (!types.contains(name) || !types[name].value("type", "").starts_with("optional")) required_.push_back(name);
      for (const auto& entry : manifest_.at("stages")) stages_.push_back(detail::ReadStage(entry, stages_.size()));
      CheckWiring();
      feedable_.insert(feedable_.end(), overridable_.begin(), overridable_.end());
    } catch (const std::exception& error) {
      throw Error(detail::Text(path) + ": " + error.what());
    }
  }

  // Every tensor has one source, before its readers. An output that only passes a tensor on is dropped.
  void CheckWiring() {
    const Names inputs = manifest_.at("inputs").get<Names>();
    std::set<std::string> made(inputs.begin(), inputs.end());
    for (Stage& stage : stages_) {
      for (const Port& port : stage.inputs)
        if (!made.contains(port.tensor) && !detail::Contains(overridable_, port.tensor))
          throw Error(stage.label + " reads '" + port.tensor + "', which nothing before it provides");
      for (const Port& port : stage.outputs)
        if (made.contains(port.tensor) && !std::ranges::count(stage.inputs, port.tensor, &Port::tensor))
          throw Error(stage.label + " makes '" + port.tensor + "', which already has a source");
      std::erase_if(stage.outputs, [&](const Port& port) { return !made.insert(port.tensor).second; });
    }
    for (const auto& name : outputs_)
      if (!made.contains(name)) throw Error("no stage makes the output '" + name + "'");
  }

  void ApplyOptions(const Options& options) {
    if (options.threads < 0) throw Error("`threads` must be a whole number from 0");
    Names keys;
    for (const auto& known : detail::Json::parse(detail::kProviders)) keys.push_back(known["key"].get<std::string>());
    for (Stage& stage : stages_) {
      if (!detail::Contains(keys, stage.provider.key)) keys.push_back(stage.provider.key);
      if (stage.settings.threads == 0) stage.settings.threads = options.threads;
      if (options.provider_options.contains(stage.provider.key))
        for (const auto& [key, value] : options.provider_options.at(stage.provider.key))
          stage.provider_options[key] = value;
      single_threaded_ |= stage.provider.single_threaded;
    }
    for (const auto& [key, given] : options.provider_options)
      if (!detail::Contains(keys, key))
        throw Error("unknown provider '" + key + "'; the known ones are " + detail::Quoted(keys));
  }

  void Open(Ort::Env& env, Stage& stage, bool allow_cpu) {
    try {
      stage.device = &FindDevice(env, stage);
      CheckRelease(stage);
      stage.session = stage.device->Open(detail::Inside(folder_, stage.file), stage.settings);
      LocatePorts(stage);
    } catch (const ProviderUnavailable& error) {
      if (!allow_cpu || stage.provider.name == detail::kCpu)
        throw ProviderUnavailable(stage.label + ": " + error.what() + ". Or use the CPU (allow_cpu)");
      stage.provider = Cpu().provider;
      stage.provider_options.clear();
      Open(env, stage, allow_cpu);
    } catch (const std::exception& error) {
      throw Error(stage.label + " failed to load: " + detail::Cause(error));
    }
  }

  // Other options may mean another adapter, whose memory is not this one's.
  Device& FindDevice(Ort::Env& env, const Stage& stage) {
    for (const auto& device : devices_)
      if (device->provider.key == stage.provider.key && device->options == stage.provider_options) return *device;
    return *devices_.emplace_back(std::make_unique<Device>(env, stage.provider, stage.provider_options));
  }

  // `split --single-file` places nodes with an entry that releases before 1.25 ignore.
  static void CheckRelease(const Stage& stage) {
    const bool places_nodes = stage.settings.config.contains("session.layer_assignment_settings");
    if (places_nodes && stage.provider.name != detail::kCpu && ORT_API_VERSION < 25)
      throw ProviderUnavailable("ONNX Runtime 1.24 would ignore its placement; build with 1.25 or later");
  }

  // Holds the ports against the session, which knows best where each output is made.
  static void LocatePorts(Stage& stage) {
    const Ort::Session& session = *stage.session;
    const Names inputs = session.GetInputNames(), defaults = session.GetOverridableInitializerNames();
    const Names outputs = session.GetOutputNames();
    const bool has_memory = stage.provider.has_memory;
    auto lacking = [](const Port& port) {
      return Error("the manifest lists '" + port.name + "', which the file lacks");
    };
    for (Port& port : stage.inputs) {
      if (!detail::Contains(inputs, port.name) && !detail::Contains(defaults, port.name)) throw lacking(port);
      port.on_device &= has_memory;
    }
    const auto memories = has_memory ? session.GetMemoryInfoForOutputs() : std::vector<Ort::ConstMemoryInfo>{};
    for (Port& port : stage.outputs) {
      const auto index = static_cast<size_t>(std::ranges::find(outputs, port.name) - outputs.begin());
      if (index == outputs.size()) throw lacking(port);
      port.on_device = has_memory && stage.device->Owns(memories[index]);
      port.is_numbers = detail::IsNumbers(session.GetOutputTypeInfo(index));
    }
  }

  // From the whole manifest, never from the stages that one request needs.
  void ClassifyInputs() {
    std::map<std::pair<Device*, std::string>, int> readers;
    std::set<std::pair<Device*, std::string>> steady;
    for (const Stage& stage : stages_) {
      bool has_two_sessions = false;
      for (const Port& port : stage.inputs) {
        if (port.on_device) ++readers[{stage.device, port.tensor}];
        has_two_sessions |= detail::Contains(overridable_, port.tensor);
      }
      for (const Port& port : stage.outputs)
        if (port.on_device && port.is_numbers && !has_two_sessions) steady.insert({stage.device, port.tensor});
    }
    for (Stage& stage : stages_)
      for (Port& port : stage.inputs) {
        port.is_shared = readers[{stage.device, port.tensor}] > 1;
        port.is_steady = steady.contains({stage.device, port.tensor});
      }
  }

  // The stages that the outputs depend on, in running order.
  std::vector<Step> Schedule(const Names& outputs, const Slots& fed) {
    std::set<std::string> needed(outputs.begin(), outputs.end());
    std::vector<Step> steps;
    for (auto stage = stages_.rbegin(); stage != stages_.rend(); ++stage) {
      Step step{&*stage};
      for (const Port& port : stage->outputs)
        if (needed.contains(port.tensor) && !fed.contains(port.tensor)) step.outputs.push_back(&port);
      if (step.outputs.empty()) continue;
      for (const Port& port : stage->inputs)
        if (needed.insert(port.tensor).second) step.frees.push_back(port.tensor);
      steps.push_back(std::move(step));
    }
    Names missing;
    for (const auto& name : required_)
      if (needed.contains(name) && !fed.contains(name)) missing.push_back(name);
    if (!missing.empty()) throw Error("required inputs are missing: " + detail::Quoted(missing));
    std::ranges::reverse(steps);
    return steps;
  }

  // Each tensor stays where it is made. DirectML would download none of a run's outputs if one were empty.
  void RunStage(Stage& stage, const std::vector<const Port*>& ports, Slots& slots, const Request& request) {
    std::vector<std::pair<std::string, bool>> outputs;
    bool overrides = false;
    for (const Port* port : ports) {
      outputs.emplace_back(port->name, port->on_device && port->is_numbers);
      // DirectML gives no value for an output that is an input's default.
      overrides |= stage.device->IsDirectML() && detail::Contains(overridable_, port->tensor);
    }
    std::map<std::string, const Ort::Value*> feeds;
    for (Port& port : stage.inputs)
      if (auto found = slots.find(port.tensor); found != slots.end()) {
        feeds[port.name] = &Feed(*stage.device, port, found->second, !request.keep_on_device.empty());
        overrides |= stage.provider.bakes_defaults && detail::Contains(overridable_, port.tensor);
      }
    std::vector<Ort::Value> results;
    try {
      results = stage.device->Run(*SessionOf(stage, overrides), feeds, outputs, request.run_options);
    } catch (const Ort::Exception& error) {
      const std::string& sign = stage.provider.spoiled_by;
      const std::lock_guard lock(sessions_mutex_);
      if (!sign.empty() && std::strstr(error.what(), sign.c_str())) stage.session.reset();
      throw;
    }
    std::vector<const Ort::Value*> downloaded;
    for (size_t i = 0; i < ports.size(); ++i) {
      if (!results[i].HasValue()) continue;
      Slot& slot = slots[ports[i]->tensor];
      slot.home = outputs[i].second ? stage.device : nullptr;
      slot.made = std::move(results[i]);
      if (ports[i]->on_device && !slot.home) downloaded.push_back(&slot.made);
    }
    if (stage.device->IsDirectML()) detail::CheckDownloaded(downloaded);
  }

  // The value for an input. A lone reader's session uploads it just as well as we would.
  //
  // A fused DirectML graph binds an input again only when its buffer's id changes, and each allocator counts
  // ids from 1. Fed from two allocators, it can go on reading an old buffer, with no error. So an input whose
  // source may vary keeps the allocator of its first run: its session's, by way of the host, or `Upload`'s.
  static const Ort::Value& Feed(Device& device, Port& port, Slot& slot, bool keeps_outputs) {
    if (!port.on_device || !detail::IsNumbers(slot.AtHome().GetTypeInfo())) return slot.OnHost();
    const bool is_there = slot.home == &device;
    if (device.IsDirectML() && !port.is_steady) {
      if (!port.is_copied.has_value()) port.is_copied = is_there || port.is_shared || keeps_outputs;
      return *port.is_copied ? slot.UploadedTo(device) : slot.OnHost();
    }
    if (is_there) return slot.AtHome();
    return port.is_shared ? slot.UploadedTo(device) : slot.OnHost();
  }

  // With `overrides`, a second session that reads what is fed: the provider's if it can, or else the CPU's.
  std::shared_ptr<Ort::Session> SessionOf(Stage& stage, bool overrides) {
    const std::lock_guard lock(sessions_mutex_);
    std::shared_ptr<Ort::Session>& session = overrides ? stage.overriding_session : stage.session;
    if (session) return session;
    Device* device = stage.device;
    detail::Settings settings = stage.settings;
    if (overrides) {
      for (const auto& [key, value] : stage.provider.unbaking_config) settings.config[key] = value;
      if (stage.provider.unbaking_config.empty()) {
        std::clog << "onnx_partition: " << stage.label << " runs on the CPU when an input with a default is fed\n";
        device = &Cpu();
        settings.config.clear();
      }
    }
    return session = device->Open(detail::Inside(folder_, stage.file), settings);
  }

  // An output that is an input is copied, since the caller may fill that buffer again.
  Ort::Value Result(Slot& slot, bool keep) {
    if (slot.home && !keep) {
      slot.OnHost();
      return std::move(slot.downloaded);
    }
    if (!slot.fed) return std::move(slot.made);
    const Ort::Value& fed = *slot.fed;
    if (slot.home || !fed.IsTensor()) return Cpu().Share(fed);
    const auto info = fed.GetTensorTypeAndShapeInfo();
    const std::vector<int64_t> shape = info.GetShape();
    auto copy = Ort::Value::CreateTensor(Ort::AllocatorWithDefaultOptions(), shape.data(), shape.size(),
                                         info.GetElementType());
    if (info.GetElementType() == ONNX_TENSOR_ELEMENT_DATA_TYPE_STRING) {
      for (size_t i = 0; i < info.GetElementCount(); ++i) {
        const std::string text = fed.GetStringTensorElement(i);
        std::ranges::copy(text, copy.GetResizedStringTensorElementBuffer(i, text.size()));
      }
    } else if (info.GetElementCount() > 0) {
      std::memcpy(copy.GetTensorMutableRawData(), fed.GetTensorRawData(), fed.GetTensorSizeInBytes());
    }
    return copy;
  }

  Device* HomeOf(const Ort::Value& value) const {
    if (!value.IsTensor() || detail::IsHost(value.GetTensorMemoryInfo())) return nullptr;
    const Ort::ConstMemoryInfo memory = value.GetTensorMemoryInfo();
    for (const auto& device : devices_)
      if (device->Owns(memory)) return device.get();
    throw Error("a value is in the memory " + memory.GetAllocatorName() + ", which no stage uses");
  }

  static void CheckKnown(const std::string& role, const std::string& name, const Names& known) {
    if (!detail::Contains(known, name))
      throw Error("unknown " + role + " '" + name + "'; the model has " + detail::Quoted(known));
  }

  Device& Cpu() const { return *devices_.front(); }

  std::unique_lock<std::mutex> Lock() const {
    return single_threaded_ ? std::unique_lock(detail::single_thread) : std::unique_lock<std::mutex>();
  }

  // Called under the lock, since closing a session uses its device too.
  void Close() {
    stages_.clear();
    devices_.clear();
  }

  std::filesystem::path folder_;
  nlohmann::json manifest_;
  Names outputs_, overridable_, required_;
  Names feedable_;  // The inputs, then those with a default.
  std::vector<std::unique_ptr<Device>> devices_;
  std::vector<Stage> stages_;
  std::mutex sessions_mutex_;
  bool single_threaded_ = false;
};

}  // namespace onnx_partition
