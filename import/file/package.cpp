#include "snug/import/file/package.h"

#include <nlohmann/json.hpp>

#include <algorithm>
#include <tuple>
#include <utility>

#include "snug/import/file/read_graph.h"
#include "snug/runtime/fail.h"
#include "snug/runtime/text.h"

namespace snug::pt2 {
namespace {

constexpr const char* kSettingsEntry = "extra/snug.json";

// What `snug.export` adds to PyTorch's format.
struct ExportSettings {
  std::vector<std::string> inputs;
  std::vector<std::string> outputs;
  std::string strip;
  std::map<std::string, std::string> tied;
  bool weights_given = false;
  bool given = false;

  std::string stripped(const std::string& name) const {
    if (name + '.' == strip) return "";
    return printable(name.starts_with(strip) ? name.substr(strip.size()) : name);
  }
};

template <typename Read>
auto read_entry(const Archive& archive, const std::string& entry, const Read& read) {
  const std::string text = archive.text(entry);
  try {
    return read(nlohmann::json::parse(text));
  } catch (const nlohmann::json::exception& error) {
    const std::string_view what = error.what();
    reject("'{}' is damaged: {} is not as PyTorch writes it:{}", archive.name(), entry,
           printable(what.substr(what.find(']') + 1, 200)));
  } catch (const InputError& error) {
    reject("cannot import '{}': {}: {}", archive.name(), entry, error.what());
  }
}

ExportSettings read_settings(const Archive& archive) {
  if (!archive.has(kSettingsEntry)) return {};
  return read_entry(archive, kSettingsEntry, [](const nlohmann::json& given) {
    const ExportSettings usual;
    return ExportSettings{
        given.value("inputs", usual.inputs), given.value("outputs", usual.outputs), given.value("strip", ""),
        given.value("tied", usual.tied),     given.value("weights_given", false),   true};
  });
}

// A pickled tensor has no entry here, so that nothing can read it.
using StoredByName = std::map<std::string, std::optional<Stored>>;

void read_index(const std::shared_ptr<const Archive>& archive, const std::string& graph, const std::string& kind,
                StoredByName& all) {
  const std::string entry = fmt::format("data/{0}/{1}_{0}_config.json", kind, graph);
  if (!archive->has(entry)) return;
  read_entry(*archive, entry, [&](const nlohmann::json& index) {
    for (const auto& item : index.at("config").items()) {
      const nlohmann::json& payload = item.value();
      std::optional<Stored>& stored = all[item.key()] = std::nullopt;
      if (payload.at("use_pickle") == false)
        stored = {archive, fmt::format("data/{}/{}", kind, payload.at("path_name").get<std::string>()),
                  read_meta(payload.at("tensor_meta"))};
    }
  });
}

Program read_program(const Archive& archive, const std::string& name) {
  return read_entry(archive, fmt::format("models/{}.json", name), [](const nlohmann::json& exported) {
    const double major = exported.at("schema_version").at("major");
    if (major != kSchemaMajor) {
      reject("PyTorch {} wrote it in schema version {}, but snug reads only version {}, that of PyTorch 2.9 to 2.11",
             printable(exported.value("torch_version", "")), major, kSchemaMajor);
    }
    return read_graph(exported.at("graph_module"));
  });
}

void check_inputs(Program& program, const std::string& file) {
  bool first = true;
  for (const Source& source : program.sources) {
    const Meta& meta = program.values[source.value];
    if (meta.type == ScalarType::other || (meta.complex && (source.saved || source.role == Source::Role::input)))
      reject("cannot import '{}': '{}' is complex, quantised or of another type that snug lacks", file, source.name);
    if (source.role != Source::Role::input) continue;
    if (first && !meta.shape.empty()) program.batch = std::max<int64_t>(meta.shape[0], 1);
    first = false;
    if (meta.shape.empty() || meta.shape[0] != program.batch || meta.batch_axes.size() > 1) {
      reject("cannot import '{}': each input must have the batch of {} as its first axis alone, but '{}' is {}", file,
             program.batch, source.name, to_string(meta.shape));
    }
  }
}

void name_values(Program& program, const ExportSettings& settings) {
  size_t input = 0;
  for (Source& source : program.sources) {
    if (source.role != Source::Role::input) source.name = settings.stripped(source.name);
    if (source.role == Source::Role::input && input < settings.inputs.size())
      source.name = printable(settings.inputs[input++]);
  }
  for (size_t i = 0; i < std::min(program.outputs.size(), settings.outputs.size()); ++i)
    program.outputs[i].name = printable(settings.outputs[i]);
  for (NamedResult& write : program.writes) write.name = settings.stripped(write.name);
  for (Statement& statement : program.statements) statement.scope = settings.stripped(statement.scope);
}

// Saved tensors in one place of one storage are one tensor, under its first name.
void tie_sources(ExportedGraph& graph, const ExportSettings& settings) {
  std::map<std::tuple<std::string, int64_t, Shape, Shape, Source::Role>, std::string> names;
  for (Source& source : graph.program.sources) {
    if (!source.saved) continue;
    const Stored& stored = graph.stored.at(source.value);
    std::string first = settings.tied.contains(source.name) ? printable(settings.tied.at(source.name)) : source.name;
    if (stored.has_data()) {
      const Meta& meta = stored.meta;
      first =
          names.try_emplace({stored.entry, meta.offset, meta.shape, meta.strides, source.role}, first).first->second;
    }
    if (first != source.name) graph.other_names[first].push_back(std::exchange(source.name, first));
  }
}

ExportedGraph read_exported(const std::shared_ptr<const Archive>& archive, const std::string& name,
                            const ExportSettings& settings) {
  ExportedGraph graph{read_program(*archive, name)};
  StoredByName index;
  read_index(archive, "model", "weights", index);
  read_index(archive, "model", "constants", index);
  if (name != "model") read_index(archive, name, "constants", index);
  for (const Source& source : graph.program.sources) {
    if (source.role == Source::Role::input) continue;
    const auto found = index.find(source.name);
    if (found == index.end())
      reject("'{}' is damaged: it lacks the tensor '{}'", archive->name(), printable(source.name));
    const std::optional<Stored>& stored = found->second;
    if (!stored) {
      reject("cannot import '{}': '{}' is pickled, as a subclass of Tensor is, and snug never reads a pickle",
             archive->name(), printable(source.name));
    }
    const Meta& meta = graph.program.values[source.value];
    if (stored->meta.shape != meta.shape || stored->meta.type != meta.type)
      reject("'{}' is damaged: its graph and its index disagree on '{}'", archive->name(), printable(source.name));
    graph.stored.emplace(source.value, *stored);
  }
  name_values(graph.program, settings);
  tie_sources(graph, settings);
  // The Python package has asked autograd itself.
  for (Statement& statement : graph.program.statements) statement.own_gradient &= !settings.given;
  return graph;
}

ExportedGraph read_model(const std::shared_ptr<const Archive>& archive, const std::string& name,
                         const ExportSettings& settings) {
  ExportedGraph graph = read_exported(archive, name, settings);
  check_inputs(graph.program, archive->name());
  return graph;
}

}  // namespace

Package read_package(const std::filesystem::path& path) {
  const auto archive = std::make_shared<const Archive>(path);
  const ExportSettings settings = read_settings(*archive);
  Package package{archive->name(), {}, settings.weights_given};
  const auto has_graph = [&](const std::string& name) { return archive->has(fmt::format("models/{}.json", name)); };
  if (!has_graph("model")) reject("cannot import '{}': it holds no exported program named 'model'", package.file);
  for (std::string name = "model"; has_graph(name); name = fmt::format("model.{}", package.shapes.size())) {
    ExportedShape& shape = package.shapes.emplace_back(ExportedShape{read_model(archive, name, settings)});
    if (has_graph(name + ".eval")) shape.evaluation = read_model(archive, name + ".eval", settings);
  }
  return package;
}

ExportedGraph read_function(const std::filesystem::path& path) {
  return read_exported(std::make_shared<const Archive>(path), "model", {.given = true});
}

}  // namespace snug::pt2
