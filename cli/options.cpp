#include <CLI/CLI.hpp>
#include <fmt/format.h>

#include <algorithm>
#include <charconv>
#include <filesystem>

#include "snug/cli/checkpoints.h"
#include "snug/cli/resume.h"
#include "snug/cli/values.h"
#include "snug/runtime/fail.h"
#include "snug/runtime/ir/limits.h"
#include "snug/runtime/text.h"

namespace snug::cli {
namespace {

// It also drops leading zeros, after which CLI11 would read octal.
CLI::Validator whole_number_from(uint64_t least, uint64_t most = 999'999'999'999'999'999) {
  return {[least, most](std::string& text) -> std::string {
            uint64_t number = 0;
            const char* end = text.data() + text.size();
            const auto parsed = std::from_chars(text.data(), end, number);
            if (parsed.ec == std::errc::result_out_of_range || number > most)
              return fmt::format("'{}' is too large; the most is {}", text, most);
            if (parsed.ec != std::errc() || parsed.ptr != end || number < least)
              return "'" + text + "' is not a whole number of " + std::to_string(least) + " or more";
            text = std::to_string(number);
            return "";
          },
          ""};
}

void repeatable(CLI::Option* option) { option->allow_extra_args(false)->take_all(); }

// One of some words in any letter case, each of which stands for a value.
template <typename Value, typename Target>
CLI::Option* add_choice(CLI::App& command, const char* name, Target& target, const Words<Value>& words,
                        const char* help) {
  const auto choose = [&target, words](const std::string& word) {
    target = std::ranges::find(words, word, &Words<Value>::value_type::first)->second;
  };
  std::vector<std::string> names(words.size());
  std::ranges::transform(words, names.begin(), &Words<Value>::value_type::first);
  return command.add_option_function<std::string>(name, choose, help)
      ->transform(CLI::IsMember(names, CLI::ignore_case));
}

template <typename When>
Words<When> when_words() {
  return {{"auto", When::automatic}, {"always", When::always}, {"never", When::never}};
}

void add_model_options(CLI::App& command, Arguments& a) {
  const CLI::Validator count = whole_number_from(1);
  std::vector<std::string> names;
  names.reserve(a.known.models.size());
  for (const NamedModel& model : a.known.models) names.push_back(model.name);
  const CLI::Validator known = CLI::IsMember(names, CLI::ignore_case);
  const auto known_or_path = [known](std::string& text) {
    const std::string fault = known(text);
    std::error_code ignored;
    if (fault.empty() || std::filesystem::exists(text, ignored)) return std::string();
    return fault + ", and is no file or folder; python -m snug also takes hub names, timm:NAME and torchvision:NAME";
  };
  command
      .add_option(
          "--model", a.model,
          "The network, a .pt2 file, or a Hugging Face decoder's folder [the weights', else " + names.front() + "]")
      ->transform(CLI::Validator(known_or_path, known.get_description()));
  command.add_option("--batch", a.batch, "Samples per update")->transform(count)->capture_default_str();
  command.add_option("--size", a.size,
                     "Image size: 224, 800x1333, or several with commas; a volume's, 256x256x128; or tokens [the "
                     "data's or the weights', else 224]");
  command.add_option("--classes", a.classes, "Outputs [the data's or the weights', else 1000]")
      ->transform(whole_number_from(1, kMostClasses));
  command.add_option("--weights", a.weights, "A safetensors file, or a folder with a model or adapters, to start from");
  repeatable(command.add_option("--load", a.load,
                                "Load only the scope OURS, from the file's THEIRS: OURS=THEIRS; repeatable"));
  command.add_flag("--byte-images", a.byte_images, "Upload images as bytes, and normalise them on the device");
}

void add_data_options(CLI::App& command, Arguments& a) {
  const auto known_in_any_case = [&a](std::string text) {
    if (std::error_code ignored; std::filesystem::exists(text, ignored)) return text;
    for (const NamedData& known : a.known.data) {
      if (to_lower(known.name) == to_lower(text)) return known.name;
    }
    return to_lower(text) == "synthetic" ? to_lower(text) : text;
  };
  command.add_option("--data", a.data, "A folder, a .safetensors file, fashion-mnist or synthetic")
      ->transform(known_in_any_case);
  add_choice(command, "--augment", a.augment, augment_words(),
             "For photos in training: zoom takes random crops, flip mirrors, and crop does both [zoom]");
  command.add_option("--least-crop", a.least_crop,
                     "The least share of a picture that a random crop keeps [0.08; with --weights, 0.5]");
  add_choice(command, "--resize", a.resize, resize_words(),
             "whole stretches a picture, pad keeps its shape [the weights', else crop; pad for several sizes]");
  command.add_option("--mean", a.mean,
                     "Of a picture's red, green and blue, from 0 to 1: 0.5,0.5,0.5 [the weights', else ImageNet's]");
  command.add_option("--std", a.deviation, "Their deviations [the weights', else ImageNet's]");
  command.add_option("--val-split", a.val_split, "The share of each class to hold out, if there is no val folder");
  command.add_flag("--skip-bad-images", a.skip_bad_images, "Name and count pictures that cannot be read, and go on");
  command.add_option("--threads", a.threads, "For planning, loading and the CPU's kernels [every core]")
      ->transform(whole_number_from(1));
}

void add_planning_options(CLI::App& command, Arguments& a) {
  const CLI::Validator count = whole_number_from(1);
  command.add_option("--budget", a.budget, "3GiB, 1.5G, 512MiB, bytes, 50% or min [90% of what is free]");
  command
      .add_option("--device", a.device,
                  "auto, cpu, cuda, cuda:1, several as cuda:0,1, or to plan only, a profile such as h100")
      ->transform([](const std::string& text) { return to_lower(text); })
      ->capture_default_str();
  add_choice<Precision>(command, "--precision", a.precision,
                        {{"fp32", Precision::fp32}, {"fp16", Precision::fp16}, {"bf16", Precision::bf16}},
                        "[fp16 on a GPU, fp32 on the CPU]");
  command.add_option("--micro-batch", a.micro_batch, "Accumulate over micro-batches of at most N samples")
      ->transform(count);
  command.add_option("--min-micro-batch", a.min_micro_batch, "Allow splitting batch norm, down to N samples")
      ->transform(count);
  command.add_option("--tile", a.tile, "Run pictures and volumes in strips of at most N pixels [the planner chooses]")
      ->transform(count);
  command.add_flag("--no-recompute", a.no_recompute, "Run every op once");
  command.add_flag("--no-in-place", a.no_in_place, "Give every output a buffer of its own");
  command.add_flag("--no-offload", a.no_offload, "Keep everything on the device");
  command.add_option("--offload-limit", a.offload_limit, "The most host memory to pin [most of what is free]");
  command.add_flag("--no-rewrite", a.no_rewrite, "Fuse and fold no ops");
  add_choice(command, "--fold", a.fold, when_words<Fold>(), "Fold 1x1 convolutions into batch norm [auto]");
  command
      .add_flag_callback(
          "--no-fold", [&a] { a.fold = Fold::never; }, "The same as --fold never")
      ->excludes("--fold");
  command.add_option("--workspace", a.workspace,
                     "The most room that a GPU's convolution or product gets for partial sums [32MiB]");
  command.add_option("--architecture", a.architecture, "Use only the own kernels of an older GPU, such as 86")
      ->transform(count);
  command.add_flag("--check", a.check, "Poison dead memory and guard buffer edges (slow)");
  command.add_flag("--json", a.json, "One JSON object per line on standard output");
}

void add_rank_options(CLI::App& command, Arguments& a) {
  command.add_option("--ranks", a.ranks, "Processes that share each batch [those of mpirun, srun or --device]")
      ->transform(whole_number_from(1));
  add_choice(command, "--shard", a.shard, when_words<Shard>(),
             "Divide master weights and optimizer state among the ranks [auto]");
  command.add_option("--link", a.link, "The rate between ranks, for the estimate: 100GB, 25Gbit [GPUs 20GB, CPUs 2GB]");
  command.add_option("--timeout", a.timeout, "Seconds that a rank waits for the others")
      ->check(CLI::PositiveNumber)
      ->capture_default_str();
}

void add_optimizer_options(CLI::App& command, Arguments& a) {
  command.add_option("--optimizer", a.optimizer, "[sgd; adamw for --weights with no --lr or --momentum]")
      ->transform(CLI::IsMember({"sgd", "adamw", "adam", "adamw8bit"}, CLI::ignore_case));
  command.add_option("--lr", a.lr, "Learning rate [sgd 0.01, adamw 0.001; others for --weights and for cosine]");
  command.add_option("--warmup", a.warmup, "Steps in which the rate rises [0; with cosine and no --lr, some]")
      ->transform(whole_number_from(0));
  command.add_option("--momentum", a.momentum, "SGD's momentum, or AdamW's first beta [0.9]");
  command.add_flag("--nesterov", a.nesterov, "SGD's momentum looks ahead");
  command.add_option("--weight-decay", a.weight_decay, "On every parameter [sgd 0.0001, adamw 0.01]");
  add_choice(command, "--schedule", a.schedule, schedule_words(),
             "Of the rate [constant; cosine for --weights with no --lr or --steps]");
  command
      .add_option("--drop-every", a.drop_every, "Steps between the step schedule's tenfold drops [a third of the run]")
      ->transform(whole_number_from(1));
  command.add_option("--clip", a.clip, "The largest norm of all gradients together");
  repeatable(command.add_option(
      "--group", a.groups, "Another rate or decay under a name or pattern: fc:lr=0.1 or '*.bias:decay=0'; repeatable"));
  command.add_option("--ema", a.ema, "Score and save a moving average of the weights with this decay, such as 0.999");
  command.add_option("--mixup", a.mixup, "Mix pairs of samples and their labels, by shares from Beta(ALPHA, ALPHA)");
  command.add_option("--label-smoothing", a.label_smoothing, "The share of each label to spread over all classes");
  command.add_option("--focal", a.focal, "Use the focal loss with this gamma, such as 2, in place of cross entropy");
  command.add_option("--dice", a.dice, "For masks, add the Dice loss times this weight")->check(CLI::NonNegativeNumber);
  command.add_option("--class-weights", a.class_weights, "balanced, or a number for each class: 1,2.5,1");
  repeatable(command.add_option("--freeze", a.freeze, "Do not train the parameters under this name; repeatable"));
  command.add_flag("--freeze-norm", a.freeze_norm, "Batch norm uses and keeps its running statistics");
}

void add_adapter_options(CLI::App& command, Arguments& a) {
  command.add_option("--lora", a.lora.rank, "Freeze the model, and train adapters of this rank on its linear layers")
      ->transform(whole_number_from(1, 1 << 16));
  command.add_option("--lora-alpha", a.lora.alpha, "An adapter counts alpha / rank times [twice the rank]")
      ->check(CLI::PositiveNumber);
  repeatable(
      command.add_option("--lora-targets", a.lora.targets, "The layers to adapt: q_proj,v_proj [all in the blocks]")
          ->delimiter(','));
  command.add_flag("--train-head", a.lora.trains_head,
                   "Also train the linear layers after the blocks, as built-in models do");
  add_choice<Frozen>(command, "--quantize", a.frozen, {{"nf4", Frozen::nf4}, {"none", Frozen::automatic}},
                     "Keep frozen linear weights in 4 bits [as the adapters were trained, else none]");
  command.add_flag("--merge", a.merge, "Save the whole model with the adapters added in");
}

void add_run_options(CLI::App& command, Arguments& a) {
  command.add_option("--steps", a.steps, "Updates in all; the data repeats as needed")->transform(whole_number_from(0));
  command.add_option("--epochs", a.epochs, "Passes over the data")
      ->transform(whole_number_from(1))
      ->excludes("--steps");
  command.add_option("--seed", a.seed, "For weights, dropout and the data's order")
      ->transform(whole_number_from(0, UINT64_MAX));
  command.add_flag("--no-shuffle", a.no_shuffle, "Keep the data's order");
}

void add_training_options(CLI::App& train, Arguments& a) {
  train.add_option("--save-weights", a.save_weights,
                   "Write the best epoch's weights here; with --steps, the last ones");
  train.add_option("--state", a.state,
                   "Save the whole training state here as it goes, and resume from it with its options");
  train.add_flag("--no-save", a.no_save, "Keep nothing; else a run that names neither file saves under snug-runs/")
      ->excludes("--save-weights", "--state");
  train.add_option("--save-every", a.save_every, "Seconds between saves of the state [60, or more for a large one]")
      ->check(CLI::NonNegativeNumber);
  train.add_option("--log", a.log, "Write each step and score to this .csv or JSON lines file");
  train.add_option("--tensorboard", a.tensorboard, "Write each step and score into this folder for TensorBoard");
  train.add_option("--patience", a.patience, "Stop after this many epochs in a row that do not beat the best")
      ->transform(whole_number_from(0));
  train.add_option("--svg", a.picture, "Draw the loss in this file");
  train.add_flag("--no-eval", a.no_eval, "Do not score the held-out data");
  train.add_flag("--profile", a.profile, "Time each op of one more step");
}

constexpr const char* kExamples = R"(Examples:
  {0} plan --device h100 --batch 256 --budget 3GiB
      Will ResNet-50 fit, and at what cost? Needs no GPU and no data.
  {0} fit --budget 6GiB --model unet --size 512
      The largest batch that fits.
  {0} train --weights resnet50.safetensors --data photos --batch 64 --budget 2GiB --save-weights tuned.safetensors
      Fine-tunes on a folder with one subfolder for each class.
  {0} predict --weights tuned.safetensors photo.jpg

Each command has its own --help.)";

// An unset shell variable leaves an empty value, or none, and then the next option would be taken for the value.
void refuse_empty_values(const std::vector<std::string>& words) {
  for (size_t i = 1; i < words.size(); ++i) {
    const bool joined = words[i].starts_with("--") && words[i].find('=') == words[i].size() - 1;
    if (joined) reject("{} is empty", words[i].substr(0, words[i].size() - 1));
    if (!CLI::detail::trim_copy(words[i]).empty()) continue;
    reject("{} is empty", words[i - 1].starts_with("--") ? "the value after " + words[i - 1] : "an argument");
  }
}

OptionValues values_of(const CLI::App& command) {
  OptionValues values;
  for (const CLI::Option* option : command.get_options()) {
    if (option->count() == 0 || !option->nonpositional()) continue;
    for (const std::string& value : values[option->get_name()] = option->reduced_results()) {
      if (value.starts_with("--")) reject("{} needs a value, and {} is an option", option->get_name(), value);
    }
  }
  return values;
}

Subcommand parse_words(const std::vector<std::string>& words, Arguments& arguments) {
  constexpr int kMostSweepPoints = 256;
  CLI::App app("Trains a model inside a memory budget.", std::filesystem::path(words[0]).filename());
  app.set_version_flag("--version", SNUG_VERSION);
  app.footer(fmt::format(kExamples, app.get_name()));
  app.option_defaults()->take_last();
  app.require_subcommand(0, 1);
  Subcommand chosen = nullptr;
  const auto command = [&](const char* name, const char* description, Subcommand action) -> CLI::App& {
    return *app.add_subcommand(name, description)->footer("")->callback([&chosen, action] { chosen = action; });
  };
  CLI::App& plan = command("plan", "The dry run: the peak, what fills it, and what it costs", run_plan);
  CLI::App& train = command("train", "Train under the budget", run_train);
  CLI::App& eval = command("eval", "Loss and accuracy on held-out data", run_eval);
  CLI::App& predict =
      command("predict", "Classes, masks or boxes for pictures, or outputs for a tensor file", run_predict);
  CLI::App& fit = command("fit", "The largest batch, and the largest size, that the budget holds", run_fit);
  CLI::App& verify = command("verify", "Compare a few steps at the budget with no saving at all", run_verify);
  CLI::App& sweep = command("sweep", "Memory against time, from the smallest budget to no limit", run_sweep);
  CLI::App& devices = command("devices", "Each device with its memory, and the built-in profiles", run_devices);
  // One set of options serves them all, so that a training command can be planned by changing one word.
  for (CLI::App* each : {&plan, &train, &eval, &predict, &fit, &verify, &sweep}) {
    add_model_options(*each, arguments);
    add_data_options(*each, arguments);
    add_planning_options(*each, arguments);
    add_rank_options(*each, arguments);
    add_optimizer_options(*each, arguments);
    add_adapter_options(*each, arguments);
    add_run_options(*each, arguments);
  }
  add_training_options(train, arguments);
  predict.add_option("files", arguments.files, "Pictures, or one .safetensors file")->required()->take_all();
  predict.add_option("--top", arguments.top, "How many classes to show")
      ->transform(whole_number_from(1))
      ->capture_default_str();
  predict.add_option("--out", arguments.out,
                     "A folder for masks or drawn boxes; for a tensor file, a file for the outputs");
  predict.add_flag("--overlay", arguments.overlay, "Also draw each mask over its picture")->needs("--out");
  predict.add_option("--least-score", arguments.least_score, "Of a box that is shown [0.2]")
      ->check(CLI::Range(0.0, 1.0));
  plan.add_option("--html", arguments.picture, "Draw the plan as a page in this file");
  sweep.add_option("--svg", arguments.picture, "Draw the curve in this file");
  sweep.add_option("--points", arguments.points, "Budgets to try")
      ->transform(whole_number_from(2, kMostSweepPoints))
      ->capture_default_str();
  sweep.add_flag("--measure", arguments.measure, "Run each plan on synthetic data for --steps steps");
  devices.add_flag("--json", arguments.json, "One JSON object per line on standard output");

  try {
    app.parse(std::vector<std::string>(words.rbegin(), words.rend() - 1));
  } catch (const CLI::Success& request) {
    app.exit(request);
    return nullptr;
  } catch (const CLI::ParseError& error) {
    throw InputError(error.what());
  }
  if (!chosen)
    throw InputError("name a command: plan, train, eval, predict, fit, verify, sweep or devices; see --help");
  arguments.given = values_of(*app.get_subcommands().front());
  return chosen;
}

}  // namespace

Subcommand parse(int argc, char** argv, Arguments& arguments) {
  std::vector<std::string> words(argv, argv + argc);
  refuse_empty_values(words);
  const Subcommand chosen = parse_words(words, arguments);
  arguments.typed = arguments.given;
  if (!chosen || chosen == run_devices) return chosen;
  const std::vector<std::string> recalled =
      chosen == run_train ? recall_options(arguments) : std::vector<std::string>();
  words.insert(words.begin() + 2, recalled.begin(), recalled.end());
  try {
    if (!recalled.empty()) parse_words(words, arguments);
  } catch (const InputError& error) {
    reject("cannot resume from '{}' with its options: {}", arguments.state, error.what());
  }
  resolve_checkpoints(arguments, chosen == run_plan || chosen == run_fit);
  return chosen;
}

}  // namespace snug::cli
