#include <algorithm>

#include "snug/import/aten/table.h"
#include "snug/runtime/fail.h"
#include "snug/runtime/ir/graph.h"

namespace snug::pt2 {
namespace {

// A tensor with a letter for each axis.
struct Term {
  Tensor tensor;
  std::string letters;

  bool has(char letter) const { return letters.find(letter) != std::string::npos; }
  int64_t extent(char letter) const { return tensor.shape[letters.find(letter)]; }
};

// The axes that "..." stands for get the characters from 1 up, counted from the last.
std::string without_ellipsis(std::string letters, size_t rank) {
  const size_t dots = letters.find("...");
  if (dots != std::string::npos) letters.erase(dots, 3);
  for (char name = 1; dots != std::string::npos && letters.size() < rank; ++name) letters.insert(dots, 1, name);
  const auto repeats = [&](char letter) { return std::ranges::count(letters, letter) > 1; };
  if (letters.size() != rank || std::ranges::any_of(letters, repeats))
    reject("it is supported only where a term names each of its axes once");
  return letters;
}

Tensor in_order_of(const Term& term, const std::string& letters) {
  std::vector<int> axes;
  for (const char letter : letters) axes.push_back(static_cast<int>(term.letters.find(letter)));
  return permute(term.tensor, axes);
}

Term keeping_only(Term term, const std::string& needed) {
  for (int axis = term.tensor.rank(); axis-- > 0;) {
    if (needed.find(term.letters[axis]) != std::string::npos) continue;
    term.tensor = squeeze(sum(term.tensor, {axis}), axis);
    term.letters.erase(axis, 1);
  }
  return term;
}

// One stack of matrix products, which sums over the shared letters that nothing later needs.
Term contracted(Term a, Term b, const std::string& needed) {
  a = keeping_only(a, needed + b.letters);
  b = keeping_only(b, needed + a.letters);
  std::string stacked;
  std::string rows;
  std::string inner;
  std::string columns;
  for (const char letter : a.letters)
    (!b.has(letter) ? rows : needed.find(letter) == std::string::npos ? inner : stacked) += letter;
  std::ranges::copy_if(b.letters, std::back_inserter(columns), [&](char letter) { return !a.has(letter); });
  const auto first = static_cast<int>(stacked.size());
  const auto matrices = [&](const Term& term, const std::string& down, const std::string& across) {
    const Tensor x =
        flatten(in_order_of(term, stacked + down + across), first, first + static_cast<int>(down.size()) - 1);
    return flatten(x, first + 1, x.rank() - 1);
  };
  const auto extents = [](const Term& term, const std::string& letters) {
    Shape shape;
    for (const char letter : letters) shape.push_back(term.extent(letter));
    return shape;
  };
  const Tensor product = matmul(matrices(a, rows, inner), matrices(b, inner, columns));
  return {unflatten(unflatten(product, first + 1, extents(b, columns)), first, extents(a, rows)),
          stacked + rows + columns};
}

Tensor einsum(const Call& call) {
  std::string equation = call.text("equation", "");
  std::erase(equation, ' ');
  const size_t arrow = equation.find("->");
  const std::string left = equation.substr(0, arrow) + ',';
  std::vector<Term> terms;
  std::string all;
  size_t start = 0;
  for (const Tensor& tensor : call.list("tensors")) {
    const size_t comma = left.find(',', start);
    if (comma == std::string::npos) reject("its equation has too few terms");
    all += terms.emplace_back(Term{tensor, without_ellipsis(left.substr(start, comma - start), tensor.rank())}).letters;
    start = comma + 1;
  }
  if (terms.empty()) reject("it has no operand");
  std::string result = arrow == std::string::npos ? "..." : equation.substr(arrow + 2);
  for (char letter = 'A'; arrow == std::string::npos && letter <= 'z'; ++letter) {
    if (std::ranges::count(all, letter) == 1) result += letter;
  }
  result = without_ellipsis(result, call.shape().size());
  Term total = terms[0];
  for (size_t i = 1; i < terms.size(); ++i) {
    std::string needed = result;
    for (size_t later = i + 1; later < terms.size(); ++later) needed += terms[later].letters;
    total = contracted(total, terms[i], needed);
  }
  return in_order_of(keeping_only(total, result), result);
}

Tensor tensor_dot(const Call& call) {
  Term a{call[0], std::string("abcdefghijklmnop").substr(0, call[0].rank())};
  Term b{call[1], std::string("ABCDEFGHIJKLMNOP").substr(0, call[1].rank())};
  std::string needed = a.letters + b.letters;
  const Shape left = call.integers("dims_self");
  const Shape right = call.integers("dims_other");
  for (size_t i = 0; i < std::min(left.size(), right.size()) && !a.letters.empty() && !b.letters.empty(); ++i)
    std::erase(needed, b.letters[b.tensor.axis(right[i])] = a.letters[a.tensor.axis(left[i])]);
  return contracted(a, b, needed).tensor;
}

Tensor added_product(const Call& call) {
  const double alpha = call.real("alpha", 1);
  const double beta = call.real("beta", 1);
  if (const Tensor weight = call[2]; alpha == 1 && beta == 1 && weight.rank() == 2 && weight.value && !weight.batch) {
    // A weight that lies as a linear layer's does makes it one.
    if (const Tensor turned = transpose(weight, 0, 1); type_of(stored(turned)).order.empty())
      return linear(call[1], turned, call[0]);
  }
  const Tensor product = matmul(call[1], call[2]) * scalar(alpha);
  return beta == 0 ? product : product + call[0] * scalar(beta);
}

// Rows [R,K], matrices [E,K,N] and each row's matrix. Shapes are static, so each row meets all the matrices.
Tensor expert_products(const Call& call) {
  const Tensor matrices = call[1];
  const Tensor all = linear(call[0], flatten(transpose(matrices, 1, 2), 0, 1));
  const Tensor chosen = equal(unsqueeze(unsqueeze(call[2], 1), 2), iota(matrices.extent(0), 1, 3));
  return squeeze(sum(where(chosen, unflatten(all, 1, {matrices.extent(0), matrices.extent(2)}), scalar(0)), {1}), 1);
}

Tensor bilinear(const Call& call) {
  const Tensor weight = call[2];
  const Tensor halfway =
      unflatten(linear(call[1], flatten(weight, 0, 1)), call[1].rank() - 1, {weight.extent(0), weight.extent(1)});
  const int last = halfway.rank() - 1;
  return squeeze(sum(halfway * unsqueeze(call[0], last - 1), {last}), last) + call.tensor("bias", 0);
}

}  // namespace

void add_products(Table& table) {
  table.add("linear", [](const Call& call) { return linear(call[0], call[1], call.maybe("bias")); });
  table.add("matmul mm bmm mv dot", [](const Call& call) { return matmul(call[0], call[1]); });
  table.add("addmm baddbmm addmv", added_product);
  table.add("outer", [](const Call& call) { return unsqueeze(call[0], 1) * call[1]; });
  table.add("einsum", einsum);
  table.add("tensordot", tensor_dot);
  table.add("bilinear", bilinear);
  table.add("expert_products", expert_products);
}

}  // namespace snug::pt2
