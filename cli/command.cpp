#include "snug/cli/command.h"

#include <iostream>

#include "snug/cli/arguments.h"
#include "snug/cli/output.h"
#include "snug/models/resnet.h"

namespace snug {
namespace {

enum ExitStatus { kDone = 0, kFailed = 1, kBadInput = 2, kNothingFits = 3 };

template <typename Options>
NamedModel built_in(const char* name, Model (*make)(const Options&)) {
  return {name, [make](const ModelSettings& s) {
            return make({.classes = s.classes, .size = s.size, .byte_images = s.byte_images, .loss = s.loss});
          }};
}

Command with_built_ins(Command command) {
  using namespace models;
  command.models.insert(command.models.end(),
                        {built_in("resnet50", resnet50), built_in("resnet18", resnet18), built_in("resnet34", resnet34),
                         built_in("resnet101", resnet101), built_in("resnet152", resnet152)});
  command.data.push_back({"fashion-mnist", [](const ImageOptions& /*options*/) { return fashion_mnist(); }});
  return command;
}

}  // namespace

int run_command(int argc, char** argv, const Command& own) {
  cli::Arguments arguments{with_built_ins(own)};
  try {
    if (const cli::Subcommand subcommand = cli::parse(argc, argv, arguments)) subcommand(arguments);
    return kDone;
  } catch (const BudgetError& error) {
    if (arguments.json) cli::print_refusal_json(error);
    std::cerr << "snug: " << error.what() << '\n';
    return kNothingFits;
  } catch (const std::exception& error) {
    cli::print_note(error.what());
    return dynamic_cast<const InputError*>(&error) ? kBadInput : kFailed;
  }
}

}  // namespace snug
