// The library for snug/*.py, which is all that users see. snug/_snug.pyi declares the same names.

#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>
#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>
#include <snug/snug.h>

#include <algorithm>
#include <filesystem>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <tuple>
#include <vector>

namespace snug {
namespace {

namespace nb = nanobind;
using namespace nb::literals;

using Given = nb::ndarray<nb::ro, nb::c_contig, nb::device::cpu>;
using GivenFloats = nb::ndarray<const float, nb::c_contig, nb::device::cpu>;
using Floats = nb::ndarray<nb::numpy, float>;
using Arrays = std::map<std::string, Given>;
using WithoutGil = nb::call_guard<nb::gil_scoped_release>;

// A file's name need not be UTF-8.
nb::object to_text(const std::string& text) {
  return nb::steal(PyUnicode_DecodeUTF8(text.data(), std::ssize(text), "backslashreplace"));
}

template <typename... Details>
void raise(const char* kind, const Error& error, Details... details) {
  const nb::object type = nb::module_::import_("snug._errors").attr(kind);
  PyErr_SetObject(type.ptr(), type(to_text(error.what()), details...).ptr());
}

void translate(const std::exception_ptr& thrown, void* /*payload*/) {
  try {
    std::rethrow_exception(thrown);
  } catch (const BudgetError& error) {
    raise("BudgetError", error, error.budget_bytes(), error.minimum_bytes());
  } catch (const InputError& error) {
    raise("InputError", error);
  } catch (const Error& error) {
    raise("Error", error);
  }
}

template <typename Work>
auto without_gil(const Work& work) {
  const nb::gil_scoped_release released;
  return work();
}

template <typename Element>
TensorView view_as(const Given& array) {
  return {std::span(static_cast<const Element*>(array.data()), array.size()),
          Shape(array.shape_ptr(), array.shape_ptr() + array.ndim())};
}

// It leaves out the inputs that the model does not read.
Batch to_batch(const Arrays& arrays, const Trainer& trainer) {
  Batch batch;
  for (const Field& field : trainer.fields()) {
    const auto found = arrays.find(field.name);
    if (found == arrays.end()) continue;
    const Given& array = found->second;
    batch.emplace(field.name, array.dtype() == nb::dtype<float>()     ? view_as<float>(array)
                              : array.dtype() == nb::dtype<int64_t>() ? view_as<int64_t>(array)
                                                                      : view_as<uint8_t>(array));
  }
  return batch;
}

Floats to_numpy(Array array) {
  auto values = std::make_unique<std::vector<float>>(std::move(array.values));
  float* data = values->data();
  const nb::capsule owner(values.release(), [](void* held) noexcept { delete static_cast<std::vector<float>*>(held); });
  const std::vector<size_t> shape(array.shape.begin(), array.shape.end());
  return {data, shape.size(), shape.data(), owner};
}

struct UpdateRule {
  std::function<void(ParameterUpdate&)> apply;
};

// Every group gives all of its numbers, so the optimizer's own only say whether there is a momentum to keep.
Optimizer make_optimizer(const std::string& kind, const std::vector<ParameterGroup>& groups, bool nesterov, double clip,
                         const std::map<std::string, UpdateRule>& rules) {
  const auto own_rule = [rules](ParameterUpdate& update) { rules.at(update.name).apply(update); };
  if (kind == "custom") return CustomOptimizer{.rule = own_rule, .clip = clip, .groups = groups};
  if (kind == "adam") return Adam{.clip = clip, .groups = groups};
  if (kind == "adamw") return AdamW{.clip = clip, .groups = groups};
  double momentum = 0;
  for (const ParameterGroup& group : groups) momentum = std::max(momentum, group.momentum.value_or(0));
  return Sgd{.momentum = momentum, .nesterov = nesterov, .clip = clip, .groups = groups};
}

struct AnyOptimizer {
  Optimizer optimizer;
};

struct Settings {
  explicit Settings(const std::vector<std::string>& words) : parsed(parse_settings(words)), device(open_shared()) {
    if (parsed.threads > 0) set_thread_count(parsed.threads);
  }

  // PyTorch may use the card too.
  Device open_shared() {
    parsed.device_options.exclusive = false;
    return open_device(parsed.device, parsed.device_options);
  }

  // What is free later lacks what the trainer holds by then.
  void keep_budget_of(const Plan& plan) {
    if (parsed.plan.budget.kind == Budget::Kind::free) parsed.plan.budget = plan.summary().budget_bytes;
  }

  CommandSettings parsed;
  Device device;
};

void bind_planning(nb::module_& module) {
  nb::class_<Settings>(module, "Settings")
      .def(nb::init<const std::vector<std::string>&>(), WithoutGil())
      .def_prop_ro("clip", [](const Settings& settings) { return settings.parsed.clip; })
      .def("keep_budget_of", &Settings::keep_budget_of);
  nb::class_<ParameterGroup>(module, "Group")
      .def(
          "__init__",
          [](ParameterGroup* self, const std::string& name, const std::vector<std::string>& names, double lr,
             double weight_decay, std::optional<double> momentum, std::optional<double> beta2,
             std::optional<double> epsilon) {
            new (self) ParameterGroup{name, lr, weight_decay, names, momentum, beta2, epsilon};
          },
          "name"_a, "names"_a, "lr"_a, "weight_decay"_a, "momentum"_a.none(), "beta2"_a.none(), "epsilon"_a.none());
  nb::class_<UpdateRule>(module, "UpdateRule").def("__init__", [](UpdateRule* self, const std::filesystem::path& path) {
    new (self) UpdateRule{import_update_rule(path)};
  });
  nb::class_<AnyOptimizer>(module, "Optimizer")
      .def("__init__", [](AnyOptimizer* self, const std::string& kind, const std::vector<ParameterGroup>& groups,
                          bool nesterov, double clip, const std::map<std::string, UpdateRule>& rules) {
        new (self) AnyOptimizer{make_optimizer(kind, groups, nesterov, clip, rules)};
      });
  nb::class_<Model>(module, "Model")
      .def(
          "__init__", [](Model* self, const std::filesystem::path& path) { new (self) Model(import_model(path)); },
          WithoutGil());
  nb::class_<Plan>(module, "Plan")
      .def(
          "__init__",
          [](Plan* self, const std::vector<Model>& variants, const AnyOptimizer& any, const Settings& settings,
             int64_t batch, const std::vector<std::string>& watch) {
            PlanOptions options = settings.parsed.plan;
            options.batch = batch;
            options.watch = watch;
            new (self) Plan(make_plan(any_of(variants), any.optimizer, settings.device, options));
          },
          WithoutGil())
      .def("json", &json_report)
      .def(
          "report", [](const Plan& plan) { return report(plan); }, WithoutGil());
}

void bind_training(nb::module_& module) {
  nb::class_<Step>(module, "Step")
      .def_prop_ro("loss", &Step::loss, WithoutGil())
      .def_prop_ro("losses", &Step::losses, WithoutGil())
      .def_prop_ro("gradient_norm", &Step::gradient_norm, WithoutGil())
      .def_prop_ro("loss_scale", &Step::loss_scale, WithoutGil())
      .def_prop_ro("skipped", &Step::skipped, WithoutGil());
  nb::class_<Trainer>(module, "Trainer")
      .def(
          "__init__",
          [](Trainer* self, const Plan& plan, const Settings& settings) {
            new (self) Trainer(plan, settings.device, {.seed = settings.parsed.seed});
          },
          WithoutGil())
      .def(
          "close", [](Trainer& trainer) { const Trainer closed = std::move(trainer); }, WithoutGil())
      .def_prop_ro("steps", &Trainer::steps)
      .def("plan", [](const Trainer& trainer) { return trainer.plan(); })
      .def("step",
           [](Trainer& trainer, const Arrays& arrays) {
             return without_gil([&] { return trainer.step(to_batch(arrays, trainer)); });
           })
      .def("evaluate",
           [](Trainer& trainer, const Arrays& arrays) {
             Evaluation evaluation = without_gil([&] { return trainer.evaluate(to_batch(arrays, trainer)); });
             std::map<std::string, Floats> outputs;
             for (auto& [name, array] : evaluation.outputs) outputs[name] = to_numpy(std::move(array));
             return std::tuple(evaluation.loss, outputs, evaluation.losses);
           })
      .def("set_group", &Trainer::set_group)
      .def("weight_names", &Trainer::weight_names)
      .def("weight",
           [](const Trainer& trainer, const std::string& name) {
             return to_numpy(without_gil([&] { return trainer.weight(name); }));
           })
      .def("gradient",
           [](const Trainer& trainer, const std::string& name) {
             return to_numpy(without_gil([&] { return trainer.gradient(name); }));
           })
      .def("watched",
           [](const Trainer& trainer, const std::string& name) {
             return to_numpy(without_gil([&] { return trainer.watched(name); }));
           })
      .def("use_average", &Trainer::use_average, WithoutGil())
      .def("set_weight",
           [](Trainer& trainer, const std::string& name, const GivenFloats& values) {
             without_gil([&] { trainer.set_weight(name, {values.data(), values.size()}); });
           })
      .def("optimizer_state",
           [](const Trainer& trainer, const std::string& name) {
             return to_numpy(without_gil([&] { return trainer.optimizer_state(name); }));
           })
      .def("set_optimizer_state",
           [](Trainer& trainer, const std::string& name, const GivenFloats& values) {
             without_gil([&] { trainer.set_optimizer_state(name, {values.data(), values.size()}); });
           })
      .def(
          "save_state", [](const Trainer& trainer, const std::filesystem::path& path) { trainer.save_state(path); },
          WithoutGil())
      .def("carry_on_from", &Trainer::carry_on_from, WithoutGil());
}

// The samples to train on, the number of classes, their names, and whether training crops at random.
auto survey_pictures(const std::filesystem::path& name, double val_split, bool skip_bad_images) {
  ImageOptions options{.val_split = val_split};
  if (skip_bad_images) options.on_bad_image = [](const std::string& /*message*/) {};
  const Data data = without_gil([&] { return name == "fashion-mnist" ? fashion_mnist() : open_folder(name, options); });
  const Dataset& part = data.train ? *data.train : *data.held_out;
  std::vector<nb::object> names;
  for (const std::string& each : part.class_names()) names.push_back(to_text(each));
  const Preparation done = part.preparation();
  return std::tuple(part.size(), part.classes(), names, done.augmented && done.resize == Resize::crop);
}

}  // namespace
}  // namespace snug

NB_MODULE(_snug, module) {
  // A trainer that a script still holds at its exit is no leak.
  nanobind::set_leak_warnings(false);
  nanobind::register_exception_translator(snug::translate);
  snug::bind_planning(module);
  snug::bind_training(module);
  module.def("importable_ops", &snug::importable_ops);
  module.def("built_in_models", &snug::built_in_models);
  module.def("survey_pictures", &snug::survey_pictures);
}
