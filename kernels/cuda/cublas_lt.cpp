// cuBLASLt is column-major, and a row-major matrix is its own transpose there. So out = a * b is asked for as
// out^T = b^T * a^T: the library's A is our b, its B is our a, and its bias runs along our columns.
#include "kernels/cuda/cublas_lt.hpp"

#include <cublasLt.h>
#include <dlfcn.h>

#include <algorithm>
#include <array>
#include <bit>
#include <limits>
#include <map>
#include <span>
#include <vector>

#include "base/error.hpp"
#include "base/fp8.hpp"
#include "ops/matmul.hpp"

namespace snug::cuda {
namespace {

// The library's functions. It stays loaded, as CUDA libraries do not survive being unloaded.
class Api {
  static void* open() {
    const std::string soname = fmt::format("libcublasLt.so.{}", CUBLAS_VER_MAJOR);
    void* library = dlopen(soname.c_str(), RTLD_NOW | RTLD_LOCAL);
    if (library == nullptr) {
      bad_input(
          "the CUDA device needs cuBLASLt, which did not load: {}. Install cuBLAS for CUDA {} (it comes with the CUDA "
          "Toolkit and with PyTorch), and put the folder that holds {} in LD_LIBRARY_PATH. Or set "
          "train.device = \"cpu\".",
          dlerror(), CUBLAS_VER_MAJOR, soname);
    }
    return library;
  }

  void* find(const char* name) const {
    void* function = dlsym(library_, name);
    if (function == nullptr) bad_input("the cuBLASLt that was loaded has no {}. Install a newer cuBLAS.", name);
    return function;
  }

  void* library_ = open();

 public:
// NOLINTNEXTLINE(bugprone-macro-parentheses): the argument is a name
#define SNUG_FIND(function) decltype(&::function) function = reinterpret_cast<decltype(&::function)>(find(#function))
  SNUG_FIND(cublasLtCreate);
  SNUG_FIND(cublasLtDestroy);
  SNUG_FIND(cublasLtGetStatusString);
  SNUG_FIND(cublasLtGetVersion);
  SNUG_FIND(cublasLtMatmul);
  SNUG_FIND(cublasLtMatmulAlgoGetHeuristic);
  SNUG_FIND(cublasLtMatmulDescCreate);
  SNUG_FIND(cublasLtMatmulDescDestroy);
  SNUG_FIND(cublasLtMatmulDescSetAttribute);
  SNUG_FIND(cublasLtMatmulPreferenceCreate);
  SNUG_FIND(cublasLtMatmulPreferenceDestroy);
  SNUG_FIND(cublasLtMatmulPreferenceSetAttribute);
  SNUG_FIND(cublasLtMatrixLayoutCreate);
  SNUG_FIND(cublasLtMatrixLayoutDestroy);
#undef SNUG_FIND
};

const Api& api() {
  static const Api loaded;
  return loaded;
}

void check(cublasStatus_t status, const char* doing) {
  if (status == CUBLAS_STATUS_SUCCESS) return;
  run_failed("cuBLASLt failed while {}: {}.", doing, api().cublasLtGetStatusString(status));
}

template <class Handle>
using Owned = std::unique_ptr<std::remove_pointer_t<Handle>, cublasStatus_t (*)(Handle)>;

template <class Handle, class Create, class... Arguments>
Owned<Handle> create(Create make, cublasStatus_t (*destroy)(Handle), Arguments... arguments) {
  Handle handle = nullptr;
  check(make(&handle, arguments...), "creating a handle");
  return {handle, destroy};
}

template <class T>
void set(cublasLtMatmulDesc_t operation, cublasLtMatmulDescAttributes_t attribute, T value) {
  check(api().cublasLtMatmulDescSetAttribute(operation, attribute, &value, sizeof(T)), "describing a matmul");
}

template <class T>
void set(cublasLtMatmulPreference_t preference, cublasLtMatmulPreferenceAttributes_t attribute, T value) {
  check(api().cublasLtMatmulPreferenceSetAttribute(preference, attribute, &value, sizeof(T)), "limiting its search");
}

cudaDataType type_of(DType dtype) {
  if (is_fp8(dtype)) return dtype == DType::e4m3 ? CUDA_R_8F_E4M3 : CUDA_R_8F_E5M2;
  return dtype == DType::f32 ? CUDA_R_32F : CUDA_R_16BF;
}

// Of a row-major matrix that stands for [rows, columns], stored as [columns, rows] if transposed.
Owned<cublasLtMatrixLayout_t> layout(DType dtype, int64_t rows, int64_t columns, bool transposed) {
  ensure(std::max(rows, columns) <= std::numeric_limits<int32_t>::max(), "a matrix's sides fit in 32 bits");
  if (transposed) std::swap(rows, columns);
  return create(api().cublasLtMatrixLayoutCreate, api().cublasLtMatrixLayoutDestroy, type_of(dtype), columns, rows,
                columns);
}

// The search assumes 256 bytes unless told less, and has no use for more.
uint32_t alignment(const void* pointer) { return 1U << std::countr_zero(reinterpret_cast<uintptr_t>(pointer) | 256); }

// All that the choice of an algorithm depends on.
struct Problem {
  int64_t m, n, k;
  bool a_transposed, b_transposed;
  DType a_dtype, b_dtype, dtype;
  uint32_t a_alignment, b_alignment, addend_alignment, out_alignment;
  uint32_t bias_alignment;  // 0 without a bias
  CublasLt::Epilogue epilogue;
  uint32_t side_alignment;
  uint64_t workspace_bytes;
  int candidate;

  auto operator<=>(const Problem&) const = default;  // NOLINT(modernize-use-nullptr): clang-tidy 14 errs
};

constexpr int64_t kGeluRowMultiple = 8;  // the library takes no other rows with a GELU epilogue

bool has_gelu(CublasLt::Epilogue epilogue) {
  return epilogue == CublasLt::Epilogue::gelu || epilogue == CublasLt::Epilogue::gelu_backward;
}

// The library has two ways to say that it lacks an epilogue. For a plain matmul the second means a bug.
bool is_refusal(cublasStatus_t status, const Problem& problem) {
  const bool is_plain = problem.epilogue == CublasLt::Epilogue::none && problem.bias_alignment == 0;
  return status == CUBLAS_STATUS_NOT_SUPPORTED || (status == CUBLAS_STATUS_INVALID_VALUE && !is_plain);
}

cublasLtEpilogue_t epilogue_of(const CublasLt::Matmul& matmul) {
  const bool has_bias = matmul.bias != nullptr;
  switch (matmul.epilogue) {
    case CublasLt::Epilogue::gelu:
      return has_bias ? CUBLASLT_EPILOGUE_GELU_AUX_BIAS : CUBLASLT_EPILOGUE_GELU_AUX;
    case CublasLt::Epilogue::gelu_backward:
      return CUBLASLT_EPILOGUE_DGELU;
    case CublasLt::Epilogue::a_sums:
      return CUBLASLT_EPILOGUE_BGRADB;
    case CublasLt::Epilogue::b_sums:
      return CUBLASLT_EPILOGUE_BGRADA;
    default:
      return has_bias ? CUBLASLT_EPILOGUE_BIAS : CUBLASLT_EPILOGUE_DEFAULT;
  }
}

// The search reads the alignment of these pointers, and each matmul has its own.
void set_pointers(cublasLtMatmulDesc_t operation, const CublasLt::Matmul& matmul) {
  if (matmul.a.scale != nullptr) {
    set(operation, CUBLASLT_MATMUL_DESC_A_SCALE_POINTER, matmul.b.scale);
    set(operation, CUBLASLT_MATMUL_DESC_B_SCALE_POINTER, matmul.a.scale);
  }
  if (matmul.bias != nullptr) set<const void*>(operation, CUBLASLT_MATMUL_DESC_BIAS_POINTER, matmul.bias);
  if (matmul.side == nullptr) return;
  set(operation,
      has_gelu(matmul.epilogue) ? CUBLASLT_MATMUL_DESC_EPILOGUE_AUX_POINTER : CUBLASLT_MATMUL_DESC_BIAS_POINTER,
      matmul.side);
}

struct Recipe {
  Recipe(cublasLtHandle_t handle, const Problem& problem, const CublasLt::Matmul& matmul)
      : operation(
            create(api().cublasLtMatmulDescCreate, api().cublasLtMatmulDescDestroy, CUBLAS_COMPUTE_32F, CUDA_R_32F)),
        a(layout(problem.a_dtype, problem.m, problem.k, problem.a_transposed)),
        b(layout(problem.b_dtype, problem.k, problem.n, problem.b_transposed)),
        out(layout(problem.dtype, problem.m, problem.n, false)) {
    set(operation.get(), CUBLASLT_MATMUL_DESC_TRANSA, problem.b_transposed ? CUBLAS_OP_T : CUBLAS_OP_N);
    set(operation.get(), CUBLASLT_MATMUL_DESC_TRANSB, problem.a_transposed ? CUBLAS_OP_T : CUBLAS_OP_N);
    set(operation.get(), CUBLASLT_MATMUL_DESC_EPILOGUE, epilogue_of(matmul));
    if (has_gelu(matmul.epilogue)) set(operation.get(), CUBLASLT_MATMUL_DESC_EPILOGUE_AUX_LD, problem.n);
    set_pointers(operation.get(), matmul);
    algorithms = search(handle, problem);
  }

  // The heuristic's algorithms, with the plan's candidate moved to the front (or the last one, if there are too few).
  std::vector<cublasLtMatmulAlgo_t> search(cublasLtHandle_t handle, const Problem& problem) const {
    const auto limits = create(api().cublasLtMatmulPreferenceCreate, api().cublasLtMatmulPreferenceDestroy);
    set(limits.get(), CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, problem.workspace_bytes);
    // Split-K partial sums must stay in fp32. A weight's gradient may add them in place, in an order that the
    // library fixes: it has few tiles and a long sum, and its parts would not fit the workspace.
    const uint32_t in_place = problem.dtype == DType::f32 ? CUBLASLT_REDUCTION_SCHEME_INPLACE : 0;
    const bool may_split = problem.candidate != CublasLt::kUnsplit;
    set(limits.get(), CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK,
        may_split ? CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE | in_place : uint32_t{CUBLASLT_REDUCTION_SCHEME_NONE});
    set(limits.get(), CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, problem.b_alignment);
    set(limits.get(), CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, problem.a_alignment);
    set(limits.get(), CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, problem.addend_alignment);
    set(limits.get(), CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, problem.out_alignment);

    constexpr int kMostAnswers = 8;
    std::array<cublasLtMatmulHeuristicResult_t, kMostAnswers> answers{};
    int found = 0;
    const cublasStatus_t status =
        api().cublasLtMatmulAlgoGetHeuristic(handle, operation.get(), b.get(), a.get(), out.get(), out.get(),
                                             limits.get(), kMostAnswers, answers.data(), &found);
    if (is_refusal(status, problem)) return {};
    check(status, "choosing an algorithm");
    const int place = may_split ? problem.candidate : 0;
    std::vector<cublasLtMatmulAlgo_t> usable;
    for (const auto& answer : std::span(answers).first(found)) {
      if (answer.state != CUBLAS_STATUS_SUCCESS) continue;
      usable.insert(std::ssize(usable) <= place ? usable.begin() : usable.end(), answer.algo);
    }
    return usable;
  }

  Owned<cublasLtMatmulDesc_t> operation;
  Owned<cublasLtMatrixLayout_t> a, b, out;
  std::vector<cublasLtMatmulAlgo_t> algorithms;  // that the library has not refused
};

}  // namespace

struct CublasLt::State {
  Owned<cublasLtHandle_t> handle = create(api().cublasLtCreate, api().cublasLtDestroy);
  std::map<Problem, Recipe> recipes;
};

CublasLt::CublasLt() : state_(std::make_unique<State>()) {}

CublasLt::~CublasLt() = default;

std::string CublasLt::version() const {
  const size_t number = api().cublasLtGetVersion();
  return fmt::format("{}.{}.{}", number / 10000, number / 100 % 100, number % 100);
}

bool CublasLt::try_multiply(const Context& context, const Matmul& matmul) {
  const MatmulShape& shape = matmul.shape;
  if (matmul.epilogue != Epilogue::none && shape.kernel.family != KernelVariant::Family::library) return false;
  if (has_gelu(matmul.epilogue) && shape.n % kGeluRowMultiple != 0) return false;
  const float alpha = matmul.scale;
  const float beta = matmul.addend != nullptr ? matmul.addend_scale : 0;
  const void* addend = matmul.addend != nullptr ? matmul.addend : matmul.out;
  const Problem problem{.m = shape.m,
                        .n = shape.n,
                        .k = shape.k,
                        .a_transposed = shape.a_transposed,
                        .b_transposed = shape.b_transposed,
                        .a_dtype = matmul.a.dtype,
                        .b_dtype = matmul.b.dtype,
                        .dtype = matmul.dtype,
                        .a_alignment = alignment(matmul.a.data),
                        .b_alignment = alignment(matmul.b.data),
                        .addend_alignment = alignment(addend),
                        .out_alignment = alignment(matmul.out),
                        .bias_alignment = matmul.bias != nullptr ? alignment(matmul.bias) : 0,
                        .epilogue = matmul.epilogue,
                        .side_alignment = alignment(matmul.side),
                        .workspace_bytes = static_cast<uint64_t>(cublas_workspace_bytes(context.machine)),
                        .candidate = shape.kernel.tiling};
  cublasLtHandle_t handle = state_->handle.get();
  Recipe& recipe = state_->recipes.try_emplace(problem, handle, problem, matmul).first->second;
  set_pointers(recipe.operation.get(), matmul);
  // cublasLtMatmul may still refuse an algorithm that the heuristic returned.
  for (auto& algorithms = recipe.algorithms; !algorithms.empty(); algorithms.erase(algorithms.begin())) {
    const cublasStatus_t status =
        api().cublasLtMatmul(handle, recipe.operation.get(), &alpha, matmul.b.data, recipe.b.get(), matmul.a.data,
                             recipe.a.get(), &beta, addend, recipe.out.get(), matmul.out, recipe.out.get(),
                             &algorithms.front(), matmul.workspace, problem.workspace_bytes, context.stream);
    if (is_refusal(status, problem)) continue;
    check(status, "enqueueing a matmul");
    return true;
  }
  return false;
}

void CublasLt::multiply(const Context& context, const Matmul& matmul) {
  if (try_multiply(context, matmul)) return;
  const MatmulShape& shape = matmul.shape;
  run_failed(
      "cuBLASLt {} has no algorithm on this card for a matmul of {} [{}, {}] and {} [{}, {}] into {}. Sizes that are "
      "multiples of 8 have the widest support; a newer cuBLAS may also help.",
      version(), name_of(matmul.a.dtype), shape.m, shape.k, name_of(matmul.b.dtype), shape.k, shape.n,
      name_of(matmul.dtype));
}

}  // namespace snug::cuda
