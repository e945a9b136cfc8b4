// Runs the shared pipelines with the C++ runner. pipelines.py describes the job and the answer.
// Usage: driver JOB.json ANSWER.json. It loads the job's library, so that one build serves every release.

#define ORT_API_MANUAL_INIT
#ifdef _WIN32
#include <windows.h>
#else
#include <dlfcn.h>
#endif

#include <thread>

#include "onnx_partition.hpp"

using Json = nlohmann::json;
using Names = std::vector<std::string>;
using onnx_partition::Pipeline;
using onnx_partition::Values;

std::filesystem::path PathOf(const Json& text) {
  const auto utf8 = text.get<std::string>();
  return std::u8string(utf8.begin(), utf8.end());
}

void LoadRuntime(const std::filesystem::path& library) {
#ifdef _WIN32
  auto entry = GetProcAddress(LoadLibraryExW(library.c_str(), nullptr, LOAD_WITH_ALTERED_SEARCH_PATH), "OrtGetApiBase");
#else
  auto entry = dlsym(dlopen(library.c_str(), RTLD_NOW), "OrtGetApiBase");
#endif
  if (!entry) throw std::runtime_error("cannot load " + library.string());
  const OrtApiBase* base = reinterpret_cast<const OrtApiBase* (*)()>(reinterpret_cast<void*>(entry))();
  Ort::InitApi(base->GetApi(ORT_API_VERSION));
}

// A tensor of numbers lies in `buffer` if one is given.
Ort::Value Decode(const Json& value, std::vector<uint8_t>* buffer = nullptr) {
  if (value.contains("sequence")) {
    std::vector<Ort::Value> items;
    for (const Json& item : value["sequence"]) items.push_back(Decode(item));
    return Ort::Value::CreateSequence(items);
  }
  const auto shape = value["shape"].get<std::vector<int64_t>>();
  const auto type = static_cast<ONNXTensorElementDataType>(value["type"].get<int>());
  auto tensor = Ort::Value::CreateTensor(Ort::AllocatorWithDefaultOptions(), shape.data(), shape.size(), type);
  if (value.contains("strings")) {
    size_t index = 0;
    for (const auto& text : value["strings"].get<Names>()) tensor.FillStringTensorElement(text.c_str(), index++);
    return tensor;
  }
  const auto bytes = value["bytes"].get<std::vector<uint8_t>>();
  if (!buffer) {
    std::ranges::copy(bytes, static_cast<uint8_t*>(tensor.GetTensorMutableRawData()));
    return tensor;
  }
  buffer->assign(bytes.begin(), bytes.end());
  const auto host = Ort::MemoryInfo::CreateCpu(OrtArenaAllocator, OrtMemTypeDefault);
  return Ort::Value::CreateTensor(host, buffer->data(), buffer->size(), shape.data(), shape.size(), type);
}

Json Encode(const Ort::Value& value) {
  if (!value.IsTensor()) {
    Json items = Json::array();
    for (size_t i = 0; i < value.GetCount(); ++i)
      items.push_back(Encode(value.GetValue(static_cast<int>(i), Ort::AllocatorWithDefaultOptions())));
    return {{value.GetTypeInfo().GetONNXType() == ONNX_TYPE_MAP ? "map" : "sequence", items}};
  }
  const auto info = value.GetTensorTypeAndShapeInfo();
  Json encoded = {{"type", static_cast<int>(info.GetElementType())}, {"shape", info.GetShape()}};
  if (info.GetElementType() == ONNX_TENSOR_ELEMENT_DATA_TYPE_STRING) {
    encoded["strings"] = Json::array();
    for (size_t i = 0; i < info.GetElementCount(); ++i) encoded["strings"].push_back(value.GetStringTensorElement(i));
  } else {
    const auto* bytes = static_cast<const uint8_t*>(value.GetTensorRawData());
    encoded["bytes"] = std::vector<uint8_t>(bytes, bytes + value.GetTensorSizeInBytes());
  }
  return encoded;
}

Json MakeCalls(Pipeline& pipeline, const Json& calls) {
  std::map<std::string, std::vector<uint8_t>> buffers;
  std::vector<Values> results(calls.size());
  Json answers = Json::array();
  for (size_t index = 0; index < calls.size(); ++index) {
    const Json& call = calls[index];
    Values feeds;
    std::map<std::string, Ort::Value*> lent;
    for (const auto& [name, value] : call["feeds"].items()) {
      if (value.contains("previous")) lent[name] = &results[index - 1].at(value["previous"].get<std::string>());
      feeds.emplace(name, lent.contains(name) ? std::move(*lent[name]) : Decode(value, &buffers[name]));
    }
    try {
      results[index] =
          pipeline.Run(feeds, {.outputs = call["outputs"].get<Names>(), .keep_on_device = call["keep"].get<Names>()});
      answers.push_back({{"outputs", Json::object()}, {"on_device", Json::array()}});
    } catch (const onnx_partition::Error& error) {
      answers.push_back({{"error", error.what()}});
    }
    for (auto& [name, owner] : lent) *owner = std::move(feeds.at(name));
    for (auto& [name, buffer] : buffers) std::ranges::fill(buffer, 0xff);
  }
  for (size_t index = 0; index < calls.size(); ++index)
    for (auto& [name, value] : results[index]) {
      if (value.IsTensor() && value.GetTensorMemoryInfo().GetDeviceType() != OrtMemoryInfoDeviceType_CPU) {
        answers[index]["on_device"].push_back(name);
        value = pipeline.ToHost(value);
      }
      answers[index]["outputs"][name] = Encode(value);
    }
  return answers;
}

Json RunCase(Ort::Env& env, const Json& job) {
  const Json& given = job["options"];
  onnx_partition::Options options{.allow_cpu = given.value("allow_cpu", false),
                                  .check_hashes = given.value("check_hashes", true)};
  options.provider_options = given.value("provider_options", options.provider_options);
  try {
    Pipeline pipeline(env, PathOf(job["folder"]), options);
    std::vector<Json> answers(job["threads"].get<size_t>());
    std::vector<std::thread> threads;
    for (Json& answer : answers) threads.emplace_back([&] { answer = MakeCalls(pipeline, job["calls"]); });
    for (std::thread& thread : threads) thread.join();
    return {{"providers", pipeline.Providers()}, {"threads", answers}};
  } catch (const onnx_partition::ProviderUnavailable& error) {
    return {{"error", error.what()}, {"unavailable", true}};
  } catch (const onnx_partition::Error& error) {
    return {{"error", error.what()}, {"unavailable", false}};
  }
}

int main(int, char** arguments) {
  const Json job = Json::parse(std::ifstream(arguments[1]));
  LoadRuntime(PathOf(job["library"]));
  Ort::Env env(ORT_LOGGING_LEVEL_FATAL);
  for (const auto& [name, library] : job["plugins"].items())
    env.RegisterExecutionProviderLibrary(name.c_str(), PathOf(library).native());
  Json answers;
  for (const auto& [name, each] : job["cases"].items()) {
    std::clog << name << std::endl;  // A crash then names its case.
    answers[name] = RunCase(env, each);
  }
  std::ofstream(arguments[2]) << answers;
}
