// The stand-in for cuBLASLt. It holds the caller to all that the real library's header asks, or leaves open.
#include <cublasLt.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <limits>

#include "gpusim/cublaslt/gemm.hpp"
#include "gpusim/runtime/device.hpp"

using namespace gpusim;

namespace {

constexpr uint32_t kAssumedAlignment = 256;
constexpr uint32_t kBiasAlignment = 16;
constexpr uint32_t kFp8Alignment = 16;
constexpr int kOldestArchitectureWithFp8 = 89;
constexpr uint64_t kAlgorithmMagic = 0x6770'7573'696d;
constexpr std::array kOperandNames{"A", "B", "C", "D", "the bias", "the epilogue's operand"};

struct Operation {
  int32_t transpose_a = CUBLAS_OP_N;
  int32_t transpose_b = CUBLAS_OP_N;
  int32_t pointer_mode = CUBLASLT_POINTER_MODE_HOST;
  uint32_t epilogue = CUBLASLT_EPILOGUE_DEFAULT;
  int32_t bias_type = -1;  // D's
  uint64_t bias = 0;
  uint64_t aux = 0;
  int64_t aux_leading = 0;
  uint64_t a_scale = 0, b_scale = 0;
};

struct Preference {
  uint64_t workspace_bytes = 0;
  uint32_t reduction_schemes = CUBLASLT_REDUCTION_SCHEME_MASK;
  std::array<uint32_t, 4> alignments{kAssumedAlignment, kAssumedAlignment, kAssumedAlignment, kAssumedAlignment};
};

// What the heuristic was told, which the algorithm that it returns relies on.
struct Algorithm {
  uint64_t magic;
  uint64_t problem;
  uint64_t workspace_bytes;
  std::array<uint32_t, 4> alignments;
  uint32_t bias_alignment, side_alignment;
  bool may_split;
};
static_assert(sizeof(Algorithm) <= sizeof(cublasLtMatmulAlgo_t));

template <class... Args>
void require(bool condition, fmt::format_string<Args...> format, Args&&... args) {
  if (!condition) fail("cuBLASLt contract broken: {}", fmt::format(format, std::forward<Args>(args)...));
}

// What a call returns in place of doing its work. Only two of them need the card.
cublasStatus_t refusing_status(std::string_view name) {
  const bool fails = enter_call(name) == Failure::How::error;
  const bool has_card = availability() == cudaSuccess;
  if (name == "cublasLtCreate" && !has_card) return CUBLAS_STATUS_NOT_INITIALIZED;
  if (name == "cublasLtMatmul" && (fails || !has_card)) return CUBLAS_STATUS_EXECUTION_FAILED;
  if (!fails) return CUBLAS_STATUS_SUCCESS;
  return name.ends_with("Create") ? CUBLAS_STATUS_ALLOC_FAILED : CUBLAS_STATUS_INTERNAL_ERROR;
}

cublasStatus_t status_of_refused_epilogue() {
  return settings().calls_epilogues_invalid ? CUBLAS_STATUS_INVALID_VALUE : CUBLAS_STATUS_NOT_SUPPORTED;
}

// The kernels stay on the card until the process ends.
bool load_kernels(Memory& memory) {
  static bool are_loaded = settings().library_bytes == 0;
  if (!are_loaded && memory.has_room_on_device(settings().library_bytes)) {
    memory.allocate(Origin::kDevice, settings().library_bytes);
    are_loaded = true;
  }
  return are_loaded;
}

// `body` may return a status, or nothing.
template <class Body>
cublasStatus_t library_call(const char* name, Body body) {
  if (const cublasStatus_t status = refusing_status(name); status != CUBLAS_STATUS_SUCCESS) return status;
  if constexpr (std::is_void_v<decltype(body(device()))>) {
    locked_call(name, body);
    return CUBLAS_STATUS_SUCCESS;
  } else {
    return locked_call(name, body);
  }
}

template <class T, class Handle>
T& unwrap(Handle handle) {
  require(handle != nullptr, "a handle or descriptor is null");
  return *reinterpret_cast<T*>(handle);
}

template <class T, class Handle>
void create(Handle* handle, T value) {
  *handle = reinterpret_cast<Handle>(new T(value));
}

template <class T, class Handle>
cublasStatus_t destroy(const char* name, Handle handle) {
  return library_call(name, [&](Device&) { delete reinterpret_cast<T*>(handle); });
}

template <class T>
void set(T& field, const void* value, size_t bytes) {
  require(bytes == sizeof(T), "the attribute has {} bytes, not {}", sizeof(T), bytes);
  std::memcpy(&field, value, bytes);
}

uint64_t element_bytes(int type) {
  if (type == CUDA_R_8F_E4M3 || type == CUDA_R_8F_E5M2) return 1;
  if (type != CUDA_R_16BF && type != CUDA_R_32F)
    fail("unknown data type {}: the stand-in has FP8, bf16 and fp32", type);
  return type == CUDA_R_16BF ? 2 : 4;
}

void describe_epilogue(const Operation& operation, Gemm& gemm) {
  const Matrix& d = gemm.d;
  const auto vector = [&](uint64_t length) {
    require(operation.bias != 0, "the bias pointer must be set before the heuristic and the product");
    require(operation.bias_type < 0 || element_bytes(operation.bias_type) == d.element_bytes,
            "the bias must have D's type");
    return Matrix{operation.bias, d.element_bytes, length, 1, length};
  };
  const auto aux = [&] {
    const int64_t leading = operation.aux_leading;
    require(operation.aux != 0, "the aux pointer must be set before the heuristic and the product");
    require(leading >= static_cast<int64_t>(d.rows) && leading % 8 == 0,
            "the aux leading dimension is {}; it must be a multiple of 8, and at least {}", leading, d.rows);
    return Matrix{operation.aux, d.element_bytes, d.rows, d.columns, static_cast<uint64_t>(leading)};
  };
  const auto use = [&](Epilogue epilogue, const Matrix& side) {
    gemm.epilogue = epilogue;
    gemm.side = side;
  };
  const uint32_t asked = operation.epilogue;
  if (asked == CUBLASLT_EPILOGUE_BIAS || asked == CUBLASLT_EPILOGUE_GELU_AUX_BIAS) gemm.bias = vector(d.rows);
  if (asked == CUBLASLT_EPILOGUE_DEFAULT || asked == CUBLASLT_EPILOGUE_BIAS) return;
  if (asked == CUBLASLT_EPILOGUE_GELU_AUX || asked == CUBLASLT_EPILOGUE_GELU_AUX_BIAS)
    return use(Epilogue::gelu, aux());
  if (asked == CUBLASLT_EPILOGUE_DGELU) return use(Epilogue::gelu_slope, aux());
  if (asked == CUBLASLT_EPILOGUE_BGRADA) return use(Epilogue::sums_of_a, vector(d.rows));
  if (asked == CUBLASLT_EPILOGUE_BGRADB) return use(Epilogue::sums_of_b, vector(d.columns));
  fail("unknown epilogue {}: the stand-in has BIAS, GELU_AUX, GELU_AUX_BIAS, DGELU, BGRADA and BGRADB", asked);
}

// What an algorithm may rely on, having seen the pointer.
uint32_t seen_alignment(const Matrix& matrix) { return 1U << std::countr_zero(matrix.address | kBiasAlignment); }

bool is_fp8(const Gemm& gemm) { return gemm.a.element_bytes == 1; }

// The rules that sm_89, sm_90 and sm_120 share.
void check_fp8(const Gemm& gemm) {
  require(gemm.transpose_a && !gemm.transpose_b, "FP8 takes only the TN layout");
  require(!gemm.a.is_e5m2 || !gemm.b.is_e5m2, "A and B are both E5M2");
  const std::array operands{gemm.a, gemm.b, gemm.c, gemm.d};
  for (size_t i = 0; i < operands.size(); ++i) {
    const Matrix& matrix = operands[i];
    require((matrix.rows | matrix.leading) * matrix.element_bytes % kFp8Alignment == 0,
            "in FP8, {}'s {} rows and leading dimension of {} must be multiples of {} bytes", kOperandNames[i],
            matrix.rows, matrix.leading, kFp8Alignment);
  }
  require((gemm.a_scale | gemm.b_scale) % kFp8Alignment == 0, "a scale is not {}-byte aligned", kFp8Alignment);
  if (gemm.epilogue != Epilogue::none || (gemm.bias.address != 0 && gemm.d.element_bytes != 2))
    fail("unknown epilogue: in FP8 the stand-in has only BIAS, into bf16");
}

// The product that the descriptors describe, without its addresses and factors.
Gemm describe(cublasLtMatmulDesc_t descriptor, const std::array<cublasLtMatrixLayout_t, 4>& layouts) {
  const auto& operation = unwrap<Operation>(descriptor);
  Gemm gemm{unwrap<Matrix>(layouts[0]),
            unwrap<Matrix>(layouts[1]),
            unwrap<Matrix>(layouts[2]),
            unwrap<Matrix>(layouts[3]),
            {},
            operation.transpose_a != CUBLAS_OP_N,
            operation.transpose_b != CUBLAS_OP_N};
  if (operation.pointer_mode != CUBLASLT_POINTER_MODE_HOST)
    fail("unknown pointer mode: the stand-in takes host factors");
  if (gemm.a.element_bytes > 2 || gemm.b.element_bytes != gemm.a.element_bytes || gemm.d.element_bytes < 2)
    fail("unknown type mix: the stand-in takes A and B both in bf16 or both in FP8, and D in bf16 or fp32");
  require(gemm.c.element_bytes == gemm.d.element_bytes, "C and D differ in type");
  const auto [m, k] =
      gemm.transpose_a ? std::pair(gemm.a.columns, gemm.a.rows) : std::pair(gemm.a.rows, gemm.a.columns);
  const auto [b_k, n] =
      gemm.transpose_b ? std::pair(gemm.b.columns, gemm.b.rows) : std::pair(gemm.b.rows, gemm.b.columns);
  require(k == b_k && gemm.c.rows == m && gemm.d.rows == m && gemm.c.columns == n && gemm.d.columns == n,
          "op(A) is {} x {}, op(B) {} x {}, C {} x {} and D {} x {}", m, k, b_k, n, gemm.c.rows, gemm.c.columns,
          gemm.d.rows, gemm.d.columns);
  describe_epilogue(operation, gemm);
  gemm.a_scale = operation.a_scale;
  gemm.b_scale = operation.b_scale;
  require(is_fp8(gemm) || (gemm.a_scale | gemm.b_scale) == 0, "only FP8 matrices have scales");
  if (is_fp8(gemm)) check_fp8(gemm);
  return gemm;
}

uint64_t fingerprint(const Gemm& gemm) {
  uint64_t hash = (gemm.transpose_a ? 1 : 0) + (gemm.transpose_b ? 2 : 0) + (gemm.bias.address != 0 ? 4 : 0) +
                  8 * static_cast<uint64_t>(gemm.epilogue);
  for (const Matrix& matrix : {gemm.a, gemm.b, gemm.c, gemm.d, gemm.side}) {
    for (const uint64_t field :
         {matrix.element_bytes, matrix.rows, matrix.columns, matrix.leading, uint64_t{matrix.is_e5m2}})
      hash = hash * 0x100000001b3 ^ field;
  }
  return hash;
}

// Whether a column of one matrix meets a column of the other.
bool overlap(const Matrix& x, const Matrix& y) {
  if (x.address >= y.address + y.span() || y.address >= x.address + x.span()) return false;
  const uint64_t stride = y.leading * y.element_bytes;
  for (uint64_t column = 0; column < x.columns; ++column) {
    const uint64_t begin = x.address + column * x.leading * x.element_bytes;
    const uint64_t last = begin + x.rows * x.element_bytes - 1;
    if (last < y.address) continue;
    const uint64_t nearest = y.address + std::min((last - y.address) / stride, y.columns - 1) * stride;
    if (nearest + y.rows * y.element_bytes > begin) return true;
  }
  return false;
}

void check_operands(const Gemm& gemm, const Algorithm& algorithm, const Matrix& workspace, const Memory& memory) {
  require(algorithm.magic == kAlgorithmMagic && algorithm.problem == fingerprint(gemm),
          "the algorithm did not come from the heuristic for these shapes, types and epilogue");
  const std::array operands{gemm.a, gemm.b, gemm.c, gemm.d, gemm.bias, gemm.side};
  const auto& promised = algorithm.alignments;
  const std::array alignments{
      promised[0], promised[1], promised[2], promised[3], algorithm.bias_alignment, algorithm.side_alignment};
  const bool writes_side = gemm.epilogue != Epilogue::none && gemm.epilogue != Epilogue::gelu_slope;
  for (size_t i = 0; i < operands.size(); ++i) {
    const Matrix& matrix = operands[i];
    const char* name = kOperandNames[i];
    if (matrix.address == 0 && (i > 3 || (i == 2 && gemm.beta == 0))) continue;
    const uint64_t alignment = std::max<uint64_t>(alignments[i], matrix.element_bytes);
    require(matrix.address % alignment == 0, "{} at {:#x} lacks the {}-byte alignment promised to the heuristic", name,
            matrix.address, alignment);
    require(!is_fp8(gemm) || matrix.address % kFp8Alignment == 0, "in FP8, {} must be {}-byte aligned", name,
            kFp8Alignment);
    if (i == 2 && gemm.beta == 0) continue;
    memory.require(matrix.address, matrix.span(), name);
    require(i == 3 || (i == 2 && matrix == gemm.d) || !overlap(matrix, gemm.d), "{} overlaps D", name);
    require(i == 5 || !writes_side || !overlap(matrix, gemm.side), "{} overlaps what the epilogue writes", name);
    require(workspace.rows == 0 || !overlap(workspace, matrix), "{} overlaps the workspace", name);
  }
}

}  // namespace

cublasStatus_t cublasLtCreate(cublasLtHandle_t* handle) {
  return library_call(__func__, [&](Device&) { create(handle, char{}); });
}

cublasStatus_t cublasLtDestroy(cublasLtHandle_t handle) { return destroy<char>(__func__, handle); }
size_t cublasLtGetVersion() { return CUBLAS_VERSION; }
size_t cublasLtGetCudartVersion() { return CUDART_VERSION; }

const char* cublasLtGetStatusName(cublasStatus_t status) {
  if (status == CUBLAS_STATUS_SUCCESS) return "CUBLAS_STATUS_SUCCESS";
  if (status == CUBLAS_STATUS_NOT_INITIALIZED) return "CUBLAS_STATUS_NOT_INITIALIZED";
  if (status == CUBLAS_STATUS_INVALID_VALUE) return "CUBLAS_STATUS_INVALID_VALUE";
  if (status == CUBLAS_STATUS_ALLOC_FAILED) return "CUBLAS_STATUS_ALLOC_FAILED";
  if (status == CUBLAS_STATUS_EXECUTION_FAILED) return "CUBLAS_STATUS_EXECUTION_FAILED";
  return status == CUBLAS_STATUS_NOT_SUPPORTED ? "CUBLAS_STATUS_NOT_SUPPORTED" : "CUBLAS_STATUS_INTERNAL_ERROR";
}

const char* cublasLtGetStatusString(cublasStatus_t status) { return cublasLtGetStatusName(status); }

cublasStatus_t cublasLtMatmulDescCreate(cublasLtMatmulDesc_t* descriptor, cublasComputeType_t compute,
                                        cudaDataType_t scale) {
  return library_call(__func__, [&](Device&) {
    if (compute != CUBLAS_COMPUTE_32F || scale != CUDA_R_32F)
      fail("unknown compute type: the stand-in has fp32 sums and factors");
    create(descriptor, Operation{});
  });
}

cublasStatus_t cublasLtMatmulDescDestroy(cublasLtMatmulDesc_t descriptor) {
  return destroy<Operation>(__func__, descriptor);
}

cublasStatus_t cublasLtMatmulDescSetAttribute(cublasLtMatmulDesc_t descriptor, cublasLtMatmulDescAttributes_t attribute,
                                              const void* value, size_t bytes) {
  return library_call(__func__, [&](Device&) {
    auto& operation = unwrap<Operation>(descriptor);
    if (attribute == CUBLASLT_MATMUL_DESC_TRANSA) return set(operation.transpose_a, value, bytes);
    if (attribute == CUBLASLT_MATMUL_DESC_TRANSB) return set(operation.transpose_b, value, bytes);
    if (attribute == CUBLASLT_MATMUL_DESC_POINTER_MODE) return set(operation.pointer_mode, value, bytes);
    if (attribute == CUBLASLT_MATMUL_DESC_EPILOGUE) return set(operation.epilogue, value, bytes);
    if (attribute == CUBLASLT_MATMUL_DESC_BIAS_POINTER) return set(operation.bias, value, bytes);
    if (attribute == CUBLASLT_MATMUL_DESC_EPILOGUE_AUX_POINTER) return set(operation.aux, value, bytes);
    if (attribute == CUBLASLT_MATMUL_DESC_EPILOGUE_AUX_LD) return set(operation.aux_leading, value, bytes);
    if (attribute == CUBLASLT_MATMUL_DESC_A_SCALE_POINTER) return set(operation.a_scale, value, bytes);
    if (attribute == CUBLASLT_MATMUL_DESC_B_SCALE_POINTER) return set(operation.b_scale, value, bytes);
    if (attribute == CUBLASLT_MATMUL_DESC_BIAS_DATA_TYPE) return set(operation.bias_type, value, bytes);
    fail("unknown attribute {}", static_cast<int>(attribute));
  });
}

cublasStatus_t cublasLtMatrixLayoutCreate(cublasLtMatrixLayout_t* layout, cudaDataType type, uint64_t rows,
                                          uint64_t columns, int64_t leading) {
  return library_call(__func__, [&](Device&) {
    constexpr int64_t kLargest = std::numeric_limits<int32_t>::max();
    require(rows - 1 < kLargest && columns - 1 < kLargest, "a matrix of {} x {}; each side is 1 to 2^31 - 1", rows,
            columns);
    require(leading >= static_cast<int64_t>(rows) && leading <= kLargest, "a leading dimension of {} for {} rows",
            leading, rows);
    create(layout,
           Matrix{0, element_bytes(type), rows, columns, static_cast<uint64_t>(leading), type == CUDA_R_8F_E5M2});
  });
}

cublasStatus_t cublasLtMatrixLayoutDestroy(cublasLtMatrixLayout_t layout) { return destroy<Matrix>(__func__, layout); }

cublasStatus_t cublasLtMatrixLayoutSetAttribute(cublasLtMatrixLayout_t, cublasLtMatrixLayoutAttribute_t attribute,
                                                const void* value, size_t bytes) {
  return library_call(__func__, [&](Device&) {
    int32_t number = -1;
    if (bytes == sizeof(number)) set(number, value, bytes);
    if (attribute == CUBLASLT_MATRIX_LAYOUT_ORDER && number == CUBLASLT_ORDER_COL) return;
    if (attribute == CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT && number == 1) return;
    fail("unknown attribute {}: the stand-in has single column-major matrices", static_cast<int>(attribute));
  });
}

cublasStatus_t cublasLtMatmulPreferenceCreate(cublasLtMatmulPreference_t* preference) {
  return library_call(__func__, [&](Device&) { create(preference, Preference{}); });
}

cublasStatus_t cublasLtMatmulPreferenceDestroy(cublasLtMatmulPreference_t preference) {
  return destroy<Preference>(__func__, preference);
}

cublasStatus_t cublasLtMatmulPreferenceSetAttribute(cublasLtMatmulPreference_t handle,
                                                    cublasLtMatmulPreferenceAttributes_t attribute, const void* value,
                                                    size_t bytes) {
  return library_call(__func__, [&](Device&) {
    auto& preference = unwrap<Preference>(handle);
    if (attribute == CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES) return set(preference.workspace_bytes, value, bytes);
    if (attribute == CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK) return set(preference.reduction_schemes, value, bytes);
    const auto operand = static_cast<size_t>(attribute - CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES);
    if (operand >= preference.alignments.size()) fail("unknown attribute {}", static_cast<int>(attribute));
    set(preference.alignments[operand], value, bytes);
    require(std::has_single_bit(preference.alignments[operand]), "an alignment must be a power of two");
  });
}

cublasStatus_t cublasLtMatmulAlgoGetHeuristic(cublasLtHandle_t handle, cublasLtMatmulDesc_t descriptor,
                                              cublasLtMatrixLayout_t a, cublasLtMatrixLayout_t b,
                                              cublasLtMatrixLayout_t c, cublasLtMatrixLayout_t d,
                                              cublasLtMatmulPreference_t wishes, int wanted,
                                              cublasLtMatmulHeuristicResult_t results[], int* count) {
  return library_call(__func__, [&](Device&) {
    unwrap<char>(handle);
    require(wanted > 0, "no algorithm is asked for");
    *count = 0;
    if (!settings().epilogues && unwrap<Operation>(descriptor).epilogue != CUBLASLT_EPILOGUE_DEFAULT)
      return status_of_refused_epilogue();
    const Gemm gemm = describe(descriptor, {a, b, c, d});
    if (is_fp8(gemm) && settings().card.architecture < kOldestArchitectureWithFp8) return CUBLAS_STATUS_NOT_SUPPORTED;
    const auto& preference = unwrap<Preference>(wishes);
    require(gemm.d.element_bytes == 4 || (preference.reduction_schemes & ~CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE) == 0,
            "a bf16 result may be summed in bf16; restrict the reduction scheme mask to the compute type");
    // The algorithm takes all the workspace that it is offered, and relies on all the alignment that it sees.
    const Algorithm algorithm{kAlgorithmMagic,
                              fingerprint(gemm),
                              preference.workspace_bytes,
                              preference.alignments,
                              seen_alignment(gemm.bias),
                              seen_alignment(gemm.side),
                              preference.reduction_schemes != CUBLASLT_REDUCTION_SCHEME_NONE};
    results[0] = {.workspaceSize = algorithm.workspace_bytes, .state = CUBLAS_STATUS_SUCCESS, .wavesCount = 1};
    std::memcpy(&results[0].algo, &algorithm, sizeof(algorithm));
    *count = 1;
    return CUBLAS_STATUS_SUCCESS;
  });
}

cublasStatus_t cublasLtMatmul(cublasLtHandle_t handle, cublasLtMatmulDesc_t descriptor, const void* alpha,
                              const void* a, cublasLtMatrixLayout_t a_layout, const void* b,
                              cublasLtMatrixLayout_t b_layout, const void* beta, const void* c,
                              cublasLtMatrixLayout_t c_layout, void* d, cublasLtMatrixLayout_t d_layout,
                              const cublasLtMatmulAlgo_t* chosen, void* workspace, size_t workspace_bytes,
                              cudaStream_t stream) {
  return library_call(__func__, [&](Device& card) {
    unwrap<char>(handle);
    require(chosen != nullptr, "no algorithm is given; take one from the heuristic");
    for (const void* factor : {alpha, beta}) {
      require(factor != nullptr && !is_device_address(address_of(factor)), "alpha and beta must be in host memory");
    }
    if (settings().refuses_epilogues && unwrap<Operation>(descriptor).epilogue != CUBLASLT_EPILOGUE_DEFAULT)
      return status_of_refused_epilogue();
    Gemm gemm = describe(descriptor, {a_layout, b_layout, c_layout, d_layout});
    gemm.a.address = address_of(a);
    gemm.b.address = address_of(b);
    gemm.c.address = address_of(c);
    gemm.d.address = address_of(d);
    gemm.alpha = *static_cast<const float*>(alpha);
    gemm.beta = *static_cast<const float*>(beta);
    Algorithm algorithm;
    std::memcpy(&algorithm, chosen, sizeof(algorithm));
    const Matrix scratch{address_of(workspace), 1, workspace_bytes, 1, workspace_bytes};
    check_operands(gemm, algorithm, scratch, card.memory);
    require(workspace_bytes >= algorithm.workspace_bytes,
            "the workspace has {} bytes, and the heuristic was promised {}", workspace_bytes,
            algorithm.workspace_bytes);
    require(scratch.address % kAssumedAlignment == 0, "the workspace is not {}-byte aligned", kAssumedAlignment);
    card.open();
    if (!load_kernels(card.memory)) return CUBLAS_STATUS_EXECUTION_FAILED;
    const uint64_t depth = gemm.transpose_a ? gemm.a.rows : gemm.a.columns, tile = settings().split_depth;
    if (algorithm.may_split && tile != 0 && depth > tile) gemm.dropped_depth = depth % tile;
    card.enqueue(stream, "cublasLtMatmul", [&card, gemm, scratch] {
      run_gemm(gemm, card.memory);
      if (scratch.rows != 0) card.memory.clobber(scratch.address, scratch.rows, "write of the workspace");
      KernelCounts& counts = card.counts["cublasLtMatmul"];
      ++counts.launches;
      counts.tensor_flops += 2 * gemm.a.rows * gemm.a.columns * gemm.d.columns;
    });
    return CUBLAS_STATUS_SUCCESS;
  });
}
