// dump_imported FOLDER BATCH PLAN...
// Imports the folder's "model.pt2", and for each plan (none, min, strips, tiles, or a size of micro-batch) evaluates
// its "data" and takes one step on it. Saves the losses, outputs, gradients and buffers there under the plan's name,
// for imported.py.

#include <fmt/format.h>

#include <cctype>
#include <fstream>

#include "snug/import/import.h"
#include "snug/runtime/error.h"
#include "snug/train/files/safetensors.h"
#include "snug/train/loop/trainer.h"

namespace {

using namespace snug;

template <typename Number>
TensorView read_field(const SafetensorsFile& file, const Field& field, std::vector<std::shared_ptr<void>>& memory) {
  const SafetensorsFile::Entry& entry = file.entries().at(field.name);
  const auto values = std::make_shared<std::vector<Number>>(element_count(entry.shape));
  memory.push_back(values);
  file.read(entry, 0, std::ssize(*values), values->data(), field.dtype);
  return {*values, entry.shape};
}

std::map<std::string, Array> run_step(Trainer& trainer, const SafetensorsFile& data) {
  std::vector<std::shared_ptr<void>> memory;
  Batch batch;
  for (const Field& field : trainer.fields()) {
    const auto read = field.dtype == DType::f32  ? read_field<float>
                      : field.dtype == DType::u8 ? read_field<uint8_t>
                                                 : read_field<int64_t>;
    batch.emplace(field.name, read(data, field, memory));
  }
  const Evaluation evaluation = trainer.evaluate(batch);
  std::map<std::string, Array> results{{"evaluation loss", {{}, {evaluation.loss}}},
                                       {"loss", {{}, {trainer.step(batch).loss()}}}};
  results["micro-batches"] = {{}, {static_cast<float>(trainer.plan().summary().micro_batches.size())}};
  results["tiles"] = {{}, {static_cast<float>(trainer.plan().summary().tiles)}};
  for (const auto& [name, output] : evaluation.outputs) results["output " + name] = output;
  for (const std::string& name : trainer.weight_names()) {
    try {
      const Array gradient = trainer.gradient(name);
      results["gradient " + name] = gradient;
    } catch (const InputError&) {
      results["untrained " + name] = trainer.weight(name);
    }
  }
  return results;
}

void save(const std::map<std::string, Array>& results, const std::filesystem::path& path) {
  std::vector<std::pair<std::string, TensorType>> types;
  types.reserve(results.size());
  for (const auto& [name, array] : results) types.emplace_back(name, TensorType{array.shape});
  std::ofstream file(path, std::ios::binary);
  file << safetensors_header(types);
  for (const auto& [name, array] : results)
    file.write(reinterpret_cast<const char*>(array.values.data()), std::ssize(array.values) * size_of(DType::f32));
}

}  // namespace

int main(int count, char** words) try {
  const std::vector<std::string> arguments(words + 1, words + count);
  const std::filesystem::path folder = arguments.at(0);
  const Model model = import_model(folder / "model.pt2");
  const Device device = open_device("cpu");
  for (const std::string& plan : std::span(arguments).subspan(2)) {
    PlanOptions options{.batch = std::stoi(arguments[1]),
                        .budget = plan == "min" ? Budget::minimum() : Budget::unlimited(),
                        .micro_batch = std::isdigit(plan[0]) ? std::stoi(plan) : 0};
    if (plan == "strips" || plan == "tiles") {
      options.recompute = false;
      options.tile = plan == "strips" ? 11 : 0;
      options.tile_bytes = 4_KiB;
    }
    Trainer trainer(make_plan(model, Sgd{.lr = 0}, device, options), device);
    save(run_step(trainer, SafetensorsFile(folder / "data")), folder / plan);
  }
} catch (const InputError& error) {
  fmt::print(stderr, "{}\n", error.what());
  return 2;
}
