#pragma once

#include <map>

#include "snug/import/file/program.h"
#include "snug/import/tensor/tensor.h"

// What is done once to an exported graph, before the planner traces it many times. In the order in which they run.
namespace snug::pt2 {

/// In-place ops become ops that make a new value. A write through a view is carried to the tensor that it views, and to
/// that tensor's other views. What is left in a buffer joins `Program::writes`.
void remove_writes(Program& program);

/// Makes one `bernoulli` of floor(keep + rand), and marks the draws that the model scales by 1 / keep, as stochastic
/// depth does. Like dropout, those have a meaning in evaluation.
void mark_stochastic_depth(Program& program);

/// Parts that are joined again as they were cut are a reshape of the whole, which keeps the samples apart where a model
/// passes them on as a list.
void rejoin_cuts(Program& program);

/// A mixture of experts sorts the whole batch's tokens by expert, multiplies each run by its matrix, and puts them
/// back. This leaves them in place, and has each row name its matrix, so that the samples stay apart.
void unsort_experts(Program& program);

/// An attention's mask becomes the list of the masks that it is made of, and repeated key heads are left unrepeated.
void split_attention_operands(Program& program);

/// Drops the statements that no output or write needs.
void remove_dead_statements(Program& program);

using Constants = std::map<int, Tensor>;

/// Runs each statement that reads only constants, and leaves the constants that the rest read.
void fold_constants(Program& program, Constants& constants);

/// Constant masks that are causal or a window become attention's options.
void recognise_masks(Program& program, const Constants& constants);

}  // namespace snug::pt2
