// The stand-in for cuBLASLt: its answers, and its refusals.
#include <cublasLt.h>

#include <bit>
#include <functional>

#include "gpusim/tests/support.hpp"

namespace gpusim {
namespace {

constexpr int kM = 37;
constexpr int kN = 10;
constexpr int kK = 19;
constexpr int kLeading = 40;  // of every matrix
constexpr size_t kElements = kLeading * kLeading;
constexpr size_t kWorkspace = 1024;

// Whole numbers this small are exact in bf16, and so is every result.
std::vector<float> values(unsigned seed) { return random_integers<float>(kElements, -2, 2, seed); }

template <class T>
std::vector<T> stored(const std::vector<float>& floats) {
  std::vector<T> result(floats.size());
  for (size_t i = 0; i < floats.size(); ++i) result[i] = std::bit_cast<uint32_t>(floats[i]) >> (32 - 8 * sizeof(T));
  return result;
}

// D = 2 op(A) op(B) - C + bias, called as the library asks. T holds the bits of an element of C and D.
template <class T>
struct Product {
  cublasStatus_t run() {
    cublasLtHandle_t handle = nullptr;
    cublasLtMatmulDesc_t operation = nullptr;
    cublasLtMatmulPreference_t preference = nullptr;
    cublasLtCreate(&handle);
    cublasLtMatmulDescCreate(&operation, CUBLAS_COMPUTE_32F, CUDA_R_32F);
    cublasLtMatmulPreferenceCreate(&preference);
    const auto describe = [&](cublasLtMatmulDescAttributes_t attribute, auto value) {
      cublasLtMatmulDescSetAttribute(operation, attribute, &value, sizeof(value));
    };
    const auto prefer = [&](cublasLtMatmulPreferenceAttributes_t attribute, auto value) {
      cublasLtMatmulPreferenceSetAttribute(preference, attribute, &value, sizeof(value));
    };
    const auto layout = [&](cudaDataType type, int rows, int columns, bool transposed) {
      cublasLtMatrixLayout_t result = nullptr;
      cublasLtMatrixLayoutCreate(&result, type, transposed ? columns : rows, transposed ? rows : columns, leading);
      return result;
    };
    describe(CUBLASLT_MATMUL_DESC_TRANSA, transpose_a ? CUBLAS_OP_T : CUBLAS_OP_N);
    describe(CUBLASLT_MATMUL_DESC_TRANSB, transpose_b ? CUBLAS_OP_T : CUBLAS_OP_N);
    describe(CUBLASLT_MATMUL_DESC_EPILOGUE, epilogue);
    describe(CUBLASLT_MATMUL_DESC_EPILOGUE_AUX_POINTER, aux_pointer);
    describe(CUBLASLT_MATMUL_DESC_EPILOGUE_AUX_LD, aux_leading);
    describe(CUBLASLT_MATMUL_DESC_BIAS_POINTER, bias_pointer);
    prefer(CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, kWorkspace);
    prefer(CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK, schemes);
    describe(CUBLASLT_MATMUL_DESC_A_SCALE_POINTER, a_scale);
    auto* const a_layout = layout(input_type, rows_of_d, depth_of_a, transpose_a);
    auto* const b_layout = layout(input_type, depth_of_b, kN, transpose_b);
    auto* const d_layout = layout(sizeof(T) == 2 ? CUDA_R_16BF : CUDA_R_32F, rows_of_d, kN, false);
    cublasLtMatmulHeuristicResult_t found{};
    int count = 0;
    const cublasStatus_t status = cublasLtMatmulAlgoGetHeuristic(handle, operation, a_layout, b_layout, d_layout,
                                                                 d_layout, preference, 1, &found, &count);
    if (count == 0) return status;
    const float alpha = 2;
    const float beta = -1;
    return cublasLtMatmul(handle, operation, &alpha, a_pointer, a_layout, b.get(), b_layout, &beta, c_pointer, d_layout,
                          d.get(), d_layout, &found.algo, workspace_pointer, workspace_bytes, stream);
  }

  std::vector<T> expected() const {
    const auto x = values(1), y = values(2), z = values(3), offsets = values(4);
    auto result = values(5);
    for (int i = 0; i < kM; ++i) {
      for (int j = 0; j < kN; ++j) {
        float sum = 0;
        for (int k = 0; k < kK; ++k) {
          sum += x[transpose_a ? i * kLeading + k : k * kLeading + i] *
                 y[transpose_b ? k * kLeading + j : j * kLeading + k];
        }
        result[j * kLeading + i] = 2 * sum - z[j * kLeading + i] + offsets[i];
      }
    }
    return stored<T>(result);
  }

  bool transpose_a = false;
  bool transpose_b = false;
  DeviceArray<uint16_t> a{stored<uint16_t>(values(1))};
  DeviceArray<uint16_t> b{stored<uint16_t>(values(2))};
  DeviceArray<T> c{stored<T>(values(3))};
  DeviceArray<T> bias{stored<T>(values(4))};
  DeviceArray<T> d{stored<T>(values(5))};
  DeviceArray<char> workspace{std::vector<char>(2 * kWorkspace)};
  uint16_t* a_pointer = a.get();
  T* c_pointer = c.get();
  T* bias_pointer = bias.get();
  char* workspace_pointer = workspace.get();
  size_t workspace_bytes = kWorkspace;
  uint32_t schemes = CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE;
  int leading = kLeading;
  int rows_of_d = kM, depth_of_a = kK, depth_of_b = kK;
  cudaDataType input_type = CUDA_R_16BF;
  const void* a_scale = nullptr;
  cudaStream_t stream = nullptr;
  cublasLtEpilogue_t epilogue = CUBLASLT_EPILOGUE_BIAS;
  DeviceArray<T> aux{stored<T>(values(5))};
  T* aux_pointer = aux.get();
  int64_t aux_leading = kLeading;
};

template <class T>
void check_answers() {
  for (int transposes = 0; transposes < 4; ++transposes) {
    Product<T> product{(transposes & 1) != 0, (transposes & 2) != 0};
    ASSERT_EQ(product.run(), CUBLAS_STATUS_SUCCESS);
    EXPECT_EQ(product.d.read(), product.expected()) << transposes;
  }
}

TEST(CublasLt, Bf16Result) { check_answers<uint16_t>(); }
TEST(CublasLt, Fp32Result) { check_answers<uint32_t>(); }

using Bf16Product = Product<uint16_t>;

void expect_refused(const char* message, const std::function<void(Bf16Product&)>& spoil) {
  expect_caught(message, [&](bool planted) {
    Bf16Product product;
    if (planted) spoil(product);
    product.run();
  });
}

TEST(CublasLt, BrokenContracts) {
  expect_refused("A at .* lacks the 256-byte alignment", [](Bf16Product& p) { p.a_pointer += 8; });
  expect_refused("the workspace has 512 bytes", [](Bf16Product& p) { p.workspace_bytes = 512; });
  expect_refused("the workspace is not 256-byte aligned", [](Bf16Product& p) { p.workspace_pointer += 16; });
  expect_refused("a leading dimension of 36 for 37 rows", [](Bf16Product& p) { p.leading = kM - 1; });
  expect_refused("op\\(A\\) is 37 x 19, op\\(B\\) 18 x 10", [](Bf16Product& p) { --p.depth_of_b; });
  expect_refused("reduction scheme mask", [](Bf16Product& p) { p.schemes = CUBLASLT_REDUCTION_SCHEME_MASK; });
  expect_refused("bias pointer must be set", [](Bf16Product& p) { p.bias_pointer = nullptr; });
  expect_refused("A overlaps D", [](Bf16Product& p) { p.a_pointer = p.d.get(); });
}

TEST(CublasLt, GeluKeepsItsInput) {
  Bf16Product product;
  product.epilogue = CUBLASLT_EPILOGUE_GELU_AUX_BIAS;
  ASSERT_EQ(product.run(), CUBLAS_STATUS_SUCCESS);
  EXPECT_EQ(product.aux.read(), product.expected());
}

TEST(CublasLt, BrokenGeluContracts) {
  const auto expect_gelu_refused = [](const char* message, const std::function<void(Bf16Product&)>& spoil) {
    expect_refused(message, [&](Bf16Product& p) {
      p.epilogue = CUBLASLT_EPILOGUE_GELU_AUX_BIAS;
      spoil(p);
    });
  };
  expect_gelu_refused("aux pointer must be set", [](Bf16Product& p) { p.aux_pointer = nullptr; });
  expect_gelu_refused("aux leading dimension is 37", [](Bf16Product& p) { p.aux_leading = kM; });
  expect_gelu_refused("aux leading dimension is 32", [](Bf16Product& p) { p.aux_leading = 32; });
  expect_gelu_refused("A overlaps what the epilogue writes", [](Bf16Product& p) { p.aux_pointer = p.a.get(); });
}

TEST(CublasLt, BadOperands) {
  expect_refused("out of bounds: C", [](Bf16Product& p) { p.c_pointer += 12 * 128; });
  expect_refused("never written: read of C",
                 [](Bf16Product& p) { cudaMalloc(reinterpret_cast<void**>(&p.c_pointer), p.c.bytes()); });
  expect_refused("missing stream wait", [](Bf16Product& p) {
    cudaStreamCreateWithFlags(&p.stream, cudaStreamNonBlocking);
    cudaMemset(p.b.get(), 0, 1);
  });
  expect_refused("never written: read at offset 0 of an allocation of 2048", [](Bf16Product& p) {
    p.run();
    p.workspace.read();
  });
}

TEST(CublasLt, Fp8Rules) {
  const auto make_fp8 = [](Bf16Product& p) {
    p.input_type = CUDA_R_8F_E4M3;
    p.transpose_a = true;
    p.rows_of_d = p.depth_of_a = p.depth_of_b = p.leading = 32;
  };
  const auto expect_fp8_refused = [&](const char* message, void (*spoil)(Bf16Product&)) {
    expect_caught(message, [&](bool planted) {
      Bf16Product product;
      make_fp8(product);
      if (planted) spoil(product);
      EXPECT_EQ(product.run(), CUBLAS_STATUS_NOT_SUPPORTED) << "the default card has no FP8";
    });
  };
  expect_fp8_refused("only the TN layout", [](Bf16Product& p) { p.transpose_a = false; });
  expect_fp8_refused("only the TN layout", [](Bf16Product& p) { p.transpose_b = true; });
  expect_fp8_refused("both E5M2", [](Bf16Product& p) { p.input_type = CUDA_R_8F_E5M2; });
  expect_fp8_refused("A's 24 rows", [](Bf16Product& p) { p.depth_of_a = p.depth_of_b = 24; });
  expect_fp8_refused("leading dimension of 40", [](Bf16Product& p) { p.leading = kLeading; });
  expect_fp8_refused("C's 28 rows", [](Bf16Product& p) { p.rows_of_d = 28; });
  expect_fp8_refused("a scale is not 16-byte aligned", [](Bf16Product& p) { p.a_scale = p.c_pointer + 2; });
  expect_refused("only FP8 matrices have scales", [](Bf16Product& p) { p.a_scale = p.c_pointer; });
}

TEST(CublasLt, MayHaveNoEpilogues) {
  expect_exit(0, "", [] {
    setenv("GPUSIM_NO_EPILOGUES", "1", 1);
    EXPECT_EQ(Bf16Product().run(), CUBLAS_STATUS_NOT_SUPPORTED);
  });
}

}  // namespace
}  // namespace gpusim
