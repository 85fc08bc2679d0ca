// One mma per kernel, with every fragment layout chosen by NVIDIA's CuTe.
#include <cute/tensor.hpp>

using namespace cute;

// c (16 x 8) += a (16 x K) * b (8 x K)^T, staged through shared memory in the given major orders.
template <class Op, class LoadA, class LoadB, class StoreC, class Major, class In, class Out>
__device__ void tile(const In *a, const In *b, Out *c) {
    auto mma = make_tiled_mma(Op{});
    constexpr int K = decltype(tile_size<2>(mma))::value;
    __shared__ __align__(16) char a_bytes[16 * K * sizeof(In)], b_bytes[8 * K * sizeof(In)], c_bytes[128 * sizeof(Out)];
    Tensor sa = make_tensor(make_smem_ptr((In *)a_bytes), Shape<_16, Int<K>>{}, Major{});
    Tensor sb = make_tensor(make_smem_ptr((In *)b_bytes), Shape<_8, Int<K>>{}, Major{});
    Tensor sc = make_tensor(make_smem_ptr((Out *)c_bytes), Shape<_16, _8>{}, Major{});
    int t = threadIdx.x;
    for (int i = t; i < 16 * K; i += 32) sa(i / K, i % K) = a[i];
    for (int i = t; i < 8 * K; i += 32) sb(i / K, i % K) = b[i];
    for (int i = t; i < 128; i += 32) sc(i / 8, i % 8) = c[i];
    __syncthreads();

    auto slice = mma.get_slice(t);
    Tensor ra = slice.partition_fragment_A(sa);
    Tensor rb = slice.partition_fragment_B(sb);
    Tensor rc = slice.partition_fragment_C(sc);
    auto load_a = make_tiled_copy_A(Copy_Atom<LoadA, In>{}, mma);
    auto load_b = make_tiled_copy_B(Copy_Atom<LoadB, In>{}, mma);
    auto store_c = make_tiled_copy_C(Copy_Atom<StoreC, Out>{}, mma);
    copy(load_a, load_a.get_slice(t).partition_S(sa), load_a.get_slice(t).retile_D(ra));
    copy(load_b, load_b.get_slice(t).partition_S(sb), load_b.get_slice(t).retile_D(rb));
    for (int i = 0; i < 4; i++) rc(i) = slice.partition_C(sc)(i);
    gemm(mma, ra, rb, rc);
    __syncthreads();
    copy(store_c, store_c.get_slice(t).retile_S(rc), store_c.get_slice(t).partition_D(sc));
    __syncthreads();
    for (int i = t; i < 128; i += 32) c[i] = sc(i / 8, i % 8);
}

#define KERNEL(name, In, Out, ...) \
    extern "C" __global__ void name(const In *a, const In *b, Out *c) { tile<__VA_ARGS__>(a, b, c); }
using Plain = UniversalCopy<float>;

KERNEL(f16_k8, half_t, float, SM80_16x8x8_F32F16F16F32_TN, SM75_U32x2_LDSM_N, SM75_U32x1_LDSM_N, Plain, LayoutRight)
KERNEL(f16_k16, half_t, float, SM80_16x8x16_F32F16F16F32_TN, SM75_U16x8_LDSM_T, SM75_U16x4_LDSM_T, Plain, LayoutLeft)
KERNEL(bf16_k8, bfloat16_t, float, SM80_16x8x8_F32BF16BF16F32_TN, SM75_U16x4_LDSM_T, SM75_U16x2_LDSM_T, Plain, LayoutLeft)
KERNEL(bf16_k16, bfloat16_t, float, SM80_16x8x16_F32BF16BF16F32_TN, SM75_U32x4_LDSM_N, SM75_U32x2_LDSM_N, Plain, LayoutRight)
KERNEL(tf32_k4, tfloat32_t, float, SM80_16x8x4_F32TF32TF32F32_TN, SM75_U32x2_LDSM_N, SM75_U32x1_LDSM_N, Plain, LayoutRight)
KERNEL(tf32_k8, tfloat32_t, float, SM80_16x8x8_F32TF32TF32F32_TN, SM75_U32x4_LDSM_N, SM75_U32x2_LDSM_N, Plain, LayoutRight)
KERNEL(half_k8, half_t, half_t, SM80_16x8x8_F16F16F16F16_TN, SM75_U32x2_LDSM_N, SM75_U32x1_LDSM_N, SM90_U32x2_STSM_N, LayoutRight)
KERNEL(half_k16, half_t, half_t, SM80_16x8x16_F16F16F16F16_TN, SM75_U16x8_LDSM_T, SM75_U16x4_LDSM_T, SM90_U16x4_STSM_T, LayoutLeft)
