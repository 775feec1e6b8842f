#include "snug/cli/weights_output.h"

#include <algorithm>

#include "snug/cli/ranks.h"
#include "snug/runtime/atomic_file.h"
#include "snug/train/files/adapters.h"
#include "snug/train/files/json_input.h"
#include "snug/train/files/outputs.h"
#include "snug/train/files/weights.h"

namespace snug::cli {
namespace {

namespace fs = std::filesystem;

// The run reads these again when it resumes, and adapters are nothing without them.
Paths files_of_base(const Arguments& arguments) {
  Paths files;
  for (const std::string& path :
       {arguments.decoder ? arguments.model : "", arguments.lora.rank > 0 ? arguments.weights : ""}) {
    files.emplace_back(path);
    if (!fs::is_directory(path)) continue;
    for (const fs::directory_entry& entry : fs::directory_iterator(path)) {
      if (entry.path().filename().string().starts_with("model")) files.push_back(entry);
    }
  }
  return files;
}

void copy_tokenizer(const fs::path& from, const fs::path& to) {
  for (const char* name : {"tokenizer.json", "tokenizer_config.json", "tokenizer.model", "tekken.json", "vocab.json",
                           "merges.txt", "special_tokens_map.json", "added_tokens.json", "chat_template.jinja",
                           "chat_template.json", "generation_config.json"}) {
    if (fs::exists(from / name)) write_copy(to / name, InputFile::open(from / name));
  }
}

void write_config(const fs::path& from, const fs::path& to, DType dtype) {
  nlohmann::json config = read_json_file(from / "config.json", "it is not JSON", std::identity());
  config["dtype"] = config["torch_dtype"] = dtype == DType::f32   ? "float32"
                                            : dtype == DType::f16 ? "float16"
                                                                  : "bfloat16";
  AtomicFile(to / "config.json").commit(config.dump(2) + '\n');
}

}  // namespace

WeightsOutput::WeightsOutput(const Arguments& arguments) : arguments_(arguments), file_(arguments.save_weights) {
  const fs::path path = file_;
  const bool adapts = arguments.lora.rank > 0;
  if (path.empty()) return;
  is_folder_ = (arguments.decoder || adapts) && path.extension() != ".safetensors";
  if (arguments.merge) merged_ = is_folder_ ? path / kModelFile : path;
  if (is_folder_)
    file_ = arguments.merge ? path / "adapter" / kAdapterFile : path / (adapts ? kAdapterFile : kModelFile);
  if (!is_folder_ && arguments.merge) file_.replace_extension(".adapter.safetensors");
  if (!leads(arguments)) return;
  spare_inputs({path, file_, merged_}, files_of_base(arguments));
  if (!is_folder_) return;
  const bool saves_adapter = adapts && !arguments.merge;
  for (const char* other : saves_adapter ? std::vector{kModelFile, kShardIndex} : std::vector{kAdapterConfig}) {
    if (std::error_code ignored; fs::exists(path / other, ignored))
      reject("cannot save in '{}': it holds {}, and a folder cannot be both a model and adapters", path.string(),
             other);
  }
  make_folder(path);
  make_folder(file_.parent_path());
}

WeightsOutput::~WeightsOutput() {
  std::error_code not_empty;
  for (; !made_.empty(); made_.pop_back()) fs::remove(made_.back(), not_empty);
}

void WeightsOutput::make_folder(const fs::path& folder) {
  std::error_code error;
  if (fs::create_directory(folder, error)) made_.push_back(folder);
  if (error) reject("cannot make the folder '{}': {}", folder.string(), error.message());
}

void WeightsOutput::check_room(const Trainer& trainer) const {
  if (merged_.empty() || !leads(arguments_)) return;
  const AtomicFile writable(merged_);
  snug::check_room({{merged_, file_bytes({{all_weight_slots(PlanImpl::of(trainer.plan()).step)}}, {})}});
}

fs::path WeightsOutput::finish(const Job& job, const Trainer& trainer, bool cancelled) const {
  const bool merges = !merged_.empty() && !cancelled;
  if (merges) trainer.save_merged(merged_, file_, job.info);
  if (!is_folder_ || !leads(arguments_)) return merges ? merged_ : file_;
  const PlanImpl& plan = PlanImpl::of(trainer.plan());
  const fs::path own = file_.parent_path();
  const fs::path whole = merges ? merged_.parent_path() : own;
  const bool adapts = has_adapters(plan.step);
  if (adapts) {
    const std::string base = arguments_.weights.empty() ? "" : fs::canonical(arguments_.weights).string();
    AtomicFile(own / kAdapterConfig).commit(adapter_config(plan, base, arguments_.decoder.has_value()));
  }
  if (!arguments_.decoder) return whole;
  copy_tokenizer(arguments_.model, whole);
  if (merges || !adapts) write_config(arguments_.model, whole, merges ? plan.request.precision() : DType::f32);
  return whole;
}

}  // namespace snug::cli
