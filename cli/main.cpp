#include <CLI/CLI.hpp>

#include <iostream>

#include "snug/cli/arguments.h"
#include "snug/cli/job.h"
#include "snug/cli/output.h"
#include "snug/runtime/error.h"

namespace snug::cli {
namespace {

enum ExitStatus { kDone = 0, kFailed = 1, kBadInput = 2, kNothingFits = 3 };

CLI::Validator whole_number_from(int64_t least) {
  return {[least](const std::string& text) -> std::string {
            const bool digits =
                !text.empty() && text.size() <= 18 && text.find_first_not_of("0123456789") == std::string::npos;
            if (digits && std::stoll(text) >= least) return "";
            return "'" + text + "' is not a whole number of " + std::to_string(least) + " or more";
          },
          ""};
}

void add_planning_options(CLI::App& command, Arguments& a) {
  const CLI::Validator count = whole_number_from(1);
  command.add_option("--model", a.model, "The network")->check(CLI::IsMember(model_names()))->capture_default_str();
  command.add_option("--batch", a.batch, "Samples per update")->check(count)->capture_default_str();
  command.add_option("--size", a.size, "Image size: 224 or 800x1333 [the data's, else 224]");
  command.add_option("--classes", a.classes, "Outputs [the weights' or the data's, else 1000]")->check(count);
  command.add_option("--data", a.data, "fashion-mnist, synthetic, a folder of IDX files, or a .safetensors file");
  command.add_option("--weights", a.weights, "A safetensors file to start from");
  command.add_flag("--byte-images", a.byte_images, "Upload images as bytes, and normalise them on the device");
  command.add_option("--budget", a.budget, "3GiB, 1.5G, 512MiB, bytes, 50% or min [90% of what is free]");
  command.add_option("--device", a.device, "auto, cpu, cuda, cuda:1, or to plan only, a profile such as h100")
      ->capture_default_str();
  command.add_option("--precision", a.precision, "[fp16 on a GPU, fp32 on the CPU]")
      ->check(CLI::IsMember({"fp32", "fp16"}));
  command.add_option("--micro-batch", a.micro_batch, "Accumulate over pieces of at most N samples")->check(count);
  command.add_option("--min-micro-batch", a.min_micro_batch, "Allow splitting batch norm, down to N samples")
      ->check(count);
  command.add_flag("--no-recompute", a.no_recompute, "Run every op once");
  command.add_flag("--no-in-place", a.no_in_place, "Give every output a buffer of its own");
  command.add_flag("--no-offload", a.no_offload, "Keep everything on the device");
  command.add_option("--offload-limit", a.offload_limit, "The most host memory to pin for offloading [4GiB]");
  command.add_flag("--no-rewrite", a.no_rewrite, "Fuse and fold no ops");
  command.add_option("--fold", a.fold, "Fold 1x1 convolutions into batch norm")
      ->check(CLI::IsMember({"auto", "always", "never"}))
      ->capture_default_str();
  command.add_flag_callback(
      "--no-fold", [&a] { a.fold = "never"; }, "The same as --fold never");
  command.add_option("--workspace", a.workspace, "The most scratch memory for one GPU kernel");
  command.add_option("--architecture", a.architecture, "Use only the own kernels of an older GPU, such as 86")
      ->check(count);
  command.add_flag("--check", a.check, "Poison dead memory and guard buffer edges (slow)");
  command.add_flag("--json", a.json, "One JSON object per line on standard output");
}

void add_optimizer_options(CLI::App& command, Arguments& a) {
  command.add_option("--optimizer")->description("The optimizer")->check(CLI::IsMember({"sgd"}));
  command.add_option("--lr", a.lr, "Learning rate [0.01; with cosine, 0.05 per 256 samples]");
  command.add_option("--warmup", a.warmup, "Steps in which the rate rises [0; with cosine and no --lr, a fifth]")
      ->check(whole_number_from(0));
  command.add_option("--momentum", a.momentum, "SGD's momentum")->capture_default_str();
  command.add_option("--weight-decay", a.weight_decay, "On every parameter")->capture_default_str();
  command.add_option("--schedule", a.schedule, "Of the rate")
      ->check(CLI::IsMember({"constant", "cosine"}))
      ->capture_default_str();
  command.add_option("--freeze", a.freeze, "Do not train the parameters under this name; repeatable")
      ->allow_extra_args(false)
      ->take_all();
  command.add_flag("--freeze-norm", a.freeze_norm, "Batch norm uses and keeps its running statistics");
}

void add_run_options(CLI::App& command, Arguments& a) {
  command.add_option("--steps", a.steps, "Updates in all; the data repeats as needed")->check(whole_number_from(0));
  command.add_option("--epochs", a.epochs, "Passes over the data")->check(whole_number_from(1))->excludes("--steps");
  command.add_option("--seed", a.seed, "For weights, dropout and the data's order")->check(whole_number_from(0));
  command.add_flag("--no-shuffle", a.no_shuffle, "Keep the data's order");
}

int run(int argc, char** argv) {
  Arguments arguments;
  CLI::App app("Trains a model inside a memory budget.", "snug");
  app.set_version_flag("--version", SNUG_VERSION);
  app.option_defaults()->take_last();
  app.require_subcommand(0, 1);
  const auto command = [&](const char* name, const char* description, void (*action)(const Arguments&)) -> CLI::App& {
    return *app.add_subcommand(name, description)->callback([&arguments, action] { action(arguments); });
  };
  CLI::App& plan = command("plan", "The dry run: the peak, what fills it, and what it costs", run_plan);
  CLI::App& train = command("train", "Train under the budget", run_train);
  CLI::App& eval = command("eval", "Loss and accuracy on held-out data", run_eval);
  CLI::App& fit = command("fit", "The largest batch, and the largest size, that the budget holds", run_fit);
  CLI::App& verify = command("verify", "Compare a few steps at the budget with no saving at all", run_verify);
  CLI::App& sweep = command("sweep", "Memory against time, from the smallest budget to no limit", run_sweep);
  CLI::App& devices = command("devices", "Each device with its memory, and the built-in profiles", run_devices);
  // One set of options serves them all, so that a training command can be planned by changing one word.
  for (CLI::App* each : {&plan, &train, &eval, &fit, &verify, &sweep}) {
    add_planning_options(*each, arguments);
    add_optimizer_options(*each, arguments);
    add_run_options(*each, arguments);
  }
  train.add_option("--save-weights", arguments.save_weights, "Write the trained weights to this safetensors file");
  train.add_flag("--no-eval", arguments.no_eval, "Do not score the held-out data at the end");
  train.add_flag("--profile", arguments.profile, "Time each op of one more step");
  plan.add_option("--html", arguments.picture, "Draw the plan as a page in this file");
  sweep.add_option("--svg", arguments.picture, "Draw the curve in this file");
  sweep.add_option("--points", arguments.points, "Budgets to try")->check(whole_number_from(2))->capture_default_str();
  sweep.add_flag("--measure", arguments.measure, "Run each plan on synthetic data for --steps steps");
  devices.add_flag("--json", arguments.json, "One JSON object per line on standard output");

  try {
    app.parse(argc, argv);
    if (app.get_subcommands().empty())
      throw InputError("name a command: plan, train, eval, fit, verify, sweep or devices; see --help");
  } catch (const CLI::Success& request) {
    return app.exit(request);
  } catch (const CLI::ParseError& error) {
    throw InputError(error.what());
  } catch (const BudgetError& error) {
    if (arguments.json) print_refusal_json(error);
    throw;
  }
  return kDone;
}

}  // namespace
}  // namespace snug::cli

int main(int argc, char** argv) {
  using namespace snug;
  try {
    return cli::run(argc, argv);
  } catch (const std::exception& error) {
    const bool refusal = dynamic_cast<const BudgetError*>(&error) != nullptr;
    std::string text = error.what();
    // Names from files and arguments must not break the line, or reach the terminal as commands.
    std::replace_if(
        text.begin(), text.end(), [&](unsigned char c) { return c < ' ' && !(refusal && c == '\n'); }, '?');
    std::cerr << "snug: " << text << '\n';
    if (refusal) return cli::kNothingFits;
    return dynamic_cast<const InputError*>(&error) ? cli::kBadInput : cli::kFailed;
  }
}
