#include "snug/ops/cuda/cublas.h"

#include <cublasLt.h>

#include <array>
#include <cfloat>
#include <sstream>

#include "snug/ops/optimizer/state_writes.h"
#include "snug/runtime/shared_library.h"

// Linking cuBLASLt would cost every run 150 MiB of host memory, even on the CPU, so it is opened on first use.
#define SNUG_CUBLAS(function) cublas_library().find<decltype(function)>(#function)

namespace snug::cuda {
namespace {

const SharedLibrary& cublas_library() {
  static const SharedLibrary library(fmt::format("libcublasLt.so.{}", CUBLAS_VER_MAJOR));
  return library;
}

void require(cublasStatus_t status, const char* what) {
  if (status != CUBLAS_STATUS_SUCCESS)
    fail("cuBLASLt failed to {}: {}", what, SNUG_CUBLAS(cublasLtGetStatusString)(status));
}

template <typename Handle, typename Create, typename... Arguments>
Owned<Handle, cublasStatus_t> make(Create* create, cublasStatus_t (*destroy)(Handle), Arguments... arguments) {
  Handle handle = nullptr;
  require(create(&handle, arguments...), "describe a product");
  return {handle, destroy};
}

struct Cublas {
  explicit Cublas(Context& /*context*/) : handle(make(SNUG_CUBLAS(cublasLtCreate), SNUG_CUBLAS(cublasLtDestroy))) {}

  Owned<cublasLtHandle_t, cublasStatus_t> handle;
};

// cuBLAS is column-major, so it is given the transposed product: right' times left'.
struct Description {
  using Layout = Owned<cublasLtMatrixLayout_t, cublasStatus_t>;

  static Layout layout(DType dtype, int64_t count, int64_t rows, int64_t columns, bool transposed = false) {
    if (transposed) std::swap(rows, columns);
    const cudaDataType type = dtype == DType::f16 ? CUDA_R_16F : dtype == DType::bf16 ? CUDA_R_16BF : CUDA_R_32F;
    Layout made = make(SNUG_CUBLAS(cublasLtMatrixLayoutCreate), SNUG_CUBLAS(cublasLtMatrixLayoutDestroy), type, columns,
                       rows, columns);
    const auto set = [&]<typename T>(cublasLtMatrixLayoutAttribute_t name, T value) {
      require(SNUG_CUBLAS(cublasLtMatrixLayoutSetAttribute)(made.get(), name, &value, sizeof(T)), "describe a matrix");
    };
    if (count > 1) {
      set(CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, static_cast<int32_t>(count));
      set(CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET, rows * columns);
    }
    return made;
  }

  explicit Description(const Product& p)
      : product(p),
        operation(make(SNUG_CUBLAS(cublasLtMatmulDescCreate), SNUG_CUBLAS(cublasLtMatmulDescDestroy),
                       CUBLAS_COMPUTE_32F, CUDA_R_32F)),
        left(layout(p.dtype, p.count, p.rows, p.depth, p.left_transposed)),
        right(layout(p.dtype, p.count, p.depth, p.columns, p.right_transposed)),
        result(layout(p.result_dtype, p.count, p.rows, p.columns)) {
    set(CUBLASLT_MATMUL_DESC_TRANSA, p.right_transposed ? CUBLAS_OP_T : CUBLAS_OP_N);
    set(CUBLASLT_MATMUL_DESC_TRANSB, p.left_transposed ? CUBLAS_OP_T : CUBLAS_OP_N);
    if (p.biased) set(CUBLASLT_MATMUL_DESC_EPILOGUE, CUBLASLT_EPILOGUE_BIAS);
    if (p.carries) set(CUBLASLT_MATMUL_DESC_POINTER_MODE, CUBLASLT_POINTER_MODE_DEVICE);
  }

  template <typename T>
  void set(cublasLtMatmulDescAttributes_t name, T value) const {
    require(SNUG_CUBLAS(cublasLtMatmulDescSetAttribute)(operation.get(), name, &value, sizeof(T)),
            "describe a product");
  }

  Product product;
  Owned<cublasLtMatmulDesc_t, cublasStatus_t> operation;
  Layout left;
  Layout right;
  Layout result;
};

// A kernel's name is "cublas", the library's version, and the words of the algorithm, which hold for that version.
class Algorithms final : public KernelSource {
 public:
  Algorithms(Context& context, const Product& product, Bytes workspace)
      : context_(context), description_(std::make_shared<Description>(product)), workspace_(workspace) {}

  bool from_library() const override { return true; }

  std::vector<std::string> candidates() override {
    const auto preference =
        make(SNUG_CUBLAS(cublasLtMatmulPreferenceCreate), SNUG_CUBLAS(cublasLtMatmulPreferenceDestroy));
    const auto prefer = [&]<typename T>(cublasLtMatmulPreferenceAttributes_t name, T value) {
      require(SNUG_CUBLAS(cublasLtMatmulPreferenceSetAttribute)(preference.get(), name, &value, sizeof(T)),
              "take a preference");
    };
    prefer(CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, static_cast<uint64_t>(workspace_));
    // A split along the depth must add its parts in FP32.
    prefer(CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK, uint32_t{CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE});

    const Description& d = *description_;
    std::array<cublasLtMatmulHeuristicResult_t, 16> found{};
    int count = 0;
    SNUG_CUBLAS(cublasLtMatmulAlgoGetHeuristic)
    (handle(), d.operation.get(), d.right.get(), d.left.get(), d.result.get(), d.result.get(), preference.get(),
     found.size(), found.data(), &count);
    std::vector<std::string> names(count, prefix());
    for (int i = 0; i < count; ++i) {
      for (const uint64_t word : found[i].algo.data) names[i] += fmt::format(" {:x}", word);
    }
    return names;
  }

  Kernel build(const std::string& name, Bytes workspace) override {
    if (!name.starts_with(prefix() + ' ')) return {};
    cublasLtMatmulAlgo_t algorithm{};
    std::istringstream words(name.substr(prefix().size()));
    for (uint64_t& word : algorithm.data) words >> std::hex >> word;
    const Description& d = *description_;
    cublasLtMatmulHeuristicResult_t needs{};
    const cublasStatus_t status = SNUG_CUBLAS(cublasLtMatmulAlgoCheck)(
        handle(), d.operation.get(), d.right.get(), d.left.get(), d.result.get(), d.result.get(), &algorithm, &needs);
    if (!words || status != CUBLAS_STATUS_SUCCESS || static_cast<Bytes>(needs.workspaceSize) > workspace) return {};

    return [handle = handle(), stream = context_.stream(), d = description_, algorithm](const Call& call) {
      const Product& p = d->product;
      // In place, Hopper's kernels round a 16-bit product before they add it, if the addend's factor is exactly 1. The
      // budget would then change results. The next float up is far inside the result's rounding.
      const float about_one = is_half(p.result_dtype) ? 1 + FLT_EPSILON : 1;
      const Carry::Factors fixed{p.scale, p.adds ? about_one : 0};
      const Carry::Factors* factors = p.carries ? call.inputs.back().as<Carry::Factors>() : &fixed;
      if (p.biased) d->set(CUBLASLT_MATMUL_DESC_BIAS_POINTER, call.inputs.back().as<void>());
      std::byte* result = call.outputs[0].data;
      require(
          SNUG_CUBLAS(cublasLtMatmul)(handle, d->operation.get(), &factors->of_value, call.inputs[1].data,
                                      d->right.get(), call.inputs[0].data, d->left.get(), &factors->of_state,
                                      p.adds ? call.inputs[2].data : result, d->result.get(), result, d->result.get(),
                                      &algorithm, call.workspace.data(), call.workspace.size(), stream),
          "launch a kernel");
    };
  }

 private:
  static std::string prefix() { return fmt::format("cublas {}", SNUG_CUBLAS(cublasLtGetVersion)()); }
  cublasLtHandle_t handle() const { return context_.library<Cublas>().handle.get(); }

  Context& context_;
  std::shared_ptr<const Description> description_;
  Bytes workspace_;
};

}  // namespace

std::unique_ptr<KernelSource> cublas_products(Context& context, const Product& product, Bytes workspace) {
  return std::make_unique<Algorithms>(context, product, workspace);
}

void multiply(Context& context, const Product& product, const Call& call) {
  const Product& p = product;
  const std::string scaled = p.scale == 1 ? "" : fmt::format(" times {}", p.scale);
  const std::string key =
      fmt::format("product {} to {} {} of {}x{}x{} transposed {:d}{:d} adds {:d}{:d}{:d}{}", to_string(p.dtype),
                  to_string(p.result_dtype), p.count, p.rows, p.columns, p.depth, p.left_transposed, p.right_transposed,
                  p.adds, p.biased, p.carries, scaled);
  context.run_tuned(key, call, [&] {
    KernelSources sources;
    // cuBLASLt counts a batch in 32 bits.
    if (p.count <= INT32_MAX) sources.push_back(cublas_products(context, p, std::ssize(call.workspace)));
    sources.push_back(plain_product(context, p));
    return sources;
  });
}

void multiply(Context& context, const Tensor& out, const Tensor& left, const Tensor& right,
              const ProductOptions& options) {
  const ProductForm form{out.rows(),
                         out.channels(),
                         options.left_transposed ? left.rows() : left.channels(),
                         options.left_transposed,
                         options.right_transposed,
                         1,
                         options.addend != nullptr};
  Call call{.inputs = {left, right}, .outputs = {out}, .workspace = options.workspace};
  if (options.addend) call.inputs.push_back(*options.addend);
  multiply(context, {form, left.dtype, out.dtype}, call);
}

}  // namespace snug::cuda
