# A healthy card exceeds peak x share. The first model that matches applies.
# Peaks are dense TFLOP/s or TOP/s, halved where the source counts sparsity; memory is TB/s, read plus write.
#
# The shares of H100 SXM and H200 SXM are about 0.79 of what gpuvet measures on those cards. The others are
# estimates that err low, so they can miss a slow card. They draw on these published runs, most of them short:
#   https://github.com/chsasank/device-benchmarks/blob/034884eb00d0468e58847addbacca2b430e6656c/README.md
#   https://github.com/zzc0721/torch-performance-test-data/blob/9d82827637262c4351e3f9483f96b8cff57a601f/database.md
#   https://github.com/stas00/ml-engineering/blob/744d01e18b79512572f64a6bbd8b5f4a725203a7/compute/accelerator/README.md
#
# `typical` is what healthy cards gave, by metric key. Only figures that gpuvet took on that very model are `measured`.
# The others are published results of like work. Of Azure's GEMMs, which follow a long warm-up on random operands, the
# lower of 8192³ and 16384³ is taken. Thresholds, and the best of many short GEMMs, are not typical and are left out.
format_version: 1
models:
  - name: V100 SXM2
    match: ["*V100-SXM2-*GB"]
    source: &gpu_specs >-
      https://github.com/gmasse/gpu-specs/blob/578a5d7c9d148158822069ce2b43bab0133ff306/specs.md,
      quoting NVIDIA's datasheets
    peaks: {fp64: 7.8, fp32: 15.7, fp16: 125, memory: 0.9}
    share: 0.65
    shares: {fp64: 0.6, fp16: 0.54}
    typical:
      - source: &copies https://github.com/chsasank/device-benchmarks/blob/034884eb00d0468e58847addbacca2b430e6656c/README.md
        figures:
          bandwidth/device:rate: 766 GB/s

  - name: V100 PCIe
    match: ["*V100-PCIE-*GB"]
    source: *gpu_specs
    peaks: {fp64: 7.1, fp32: 14.1, fp16: 112, memory: 0.9}
    share: 0.65
    shares: {fp64: 0.6, fp16: 0.54}
    typical:
      - source: *copies
        figures:
          bandwidth/device:rate: 766 GB/s

  - name: V100S PCIe
    match: ["*V100S-PCIE-*GB"]
    source: *gpu_specs
    peaks: {fp64: 8.2, fp32: 16.4, fp16: 130, memory: 1.134}
    share: 0.62
    shares: {fp64: 0.58, fp16: 0.52}

  # Its 70 W limit holds it far below peak.
  - name: T4
    match: ["Tesla T4", "NVIDIA T4"]
    source: *gpu_specs
    peaks: {fp64: 0.2, fp32: 8.1, fp16: 65, int8: 130, memory: 0.3}
    share: 0.22
    shares: {fp64: 0.5, fp32: 0.3, int8: 0.1, memory: 0.6}
    typical:
      - source: *copies
        figures:
          bandwidth/device:rate: 240 GB/s

  - name: A100 SXM 40GB
    match: ["*A100-SXM4-40GB"]
    source: *gpu_specs
    peaks: {fp64: 19.5, fp32: 19.5, tf32: 156, fp16: 312, bf16: 312, int8: 624, memory: 1.555}
    share: 0.6
    shares: &a100_sxm {fp64: 0.7, fp32: 0.72, tf32: 0.55, int8: 0.3, memory: 0.64}
    typical:
      - source: >-
          https://github.com/microsoft/superbenchmark/blob/f1f5c72fe909e38710c498a25a7a084f247076fe/tests/data/nccl_allreduce.log
        figures:
          collective/node:bus_bandwidth: 224 GB/s
          nccl-tests/all_reduce/1x8/256MiB:bus_bandwidth: 222 GB/s
          nccl-tests/all_reduce/1x8/512MiB:bus_bandwidth: 224 GB/s
          nccl-tests/all_reduce/1x8/1024MiB:bus_bandwidth: 230 GB/s
          nccl-tests/all_reduce/1x8/2048MiB:bus_bandwidth: 232 GB/s
          nccl-tests/all_reduce/1x8/4096MiB:bus_bandwidth: 234 GB/s
          nccl-tests/all_reduce/1x8/8192MiB:bus_bandwidth: 235 GB/s

  - name: A100 SXM 80GB
    match: ["*A100-SXM4-80GB"]
    source: *gpu_specs
    peaks: {fp64: 19.5, fp32: 19.5, tf32: 156, fp16: 312, bf16: 312, int8: 624, memory: 2.039}
    share: 0.6
    shares: *a100_sxm
    typical:
      - source: >-
          https://github.com/Azure/AI-benchmarking-guide/blob/8fd0c6e1bd0f853ef8f0500a3640a7d80a2a92ef/Azure_Results/ND_A100_v4_results.md
        figures:
          gemm_throughput/fp16/4096x4096x32768:rate: 254 TFLOP/s
          bandwidth/device:rate: 1.61 TB/s
          bandwidth/host_to_device:rate: 26.3 GB/s
          collective/node:bus_bandwidth: 222 GB/s
          nccl-tests/all_reduce/1x8/256MiB:bus_bandwidth: 214 GB/s
          nccl-tests/all_reduce/1x8/512MiB:bus_bandwidth: 222 GB/s
          nccl-tests/all_reduce/1x8/1024MiB:bus_bandwidth: 228 GB/s
          nccl-tests/all_reduce/1x8/2048MiB:bus_bandwidth: 230 GB/s
          nccl-tests/all_reduce/1x8/4096MiB:bus_bandwidth: 230 GB/s
          nccl-tests/all_reduce/1x8/8192MiB:bus_bandwidth: 232 GB/s

  - name: A100 PCIe 40GB
    match: ["*A100-PCIE-40GB"]
    source: *gpu_specs
    peaks: {fp64: 19.5, fp32: 19.5, tf32: 156, fp16: 312, bf16: 312, int8: 624, memory: 1.555}
    share: 0.54
    shares: &a100_pcie {fp32: 0.63, tf32: 0.5, int8: 0.27, memory: 0.64}

  - name: A100 PCIe 80GB
    match: ["*A100 80GB PCIe", "*A100-PCIE-80GB"]
    source: *gpu_specs
    peaks: {fp64: 19.5, fp32: 19.5, tf32: 156, fp16: 312, bf16: 312, int8: 624, memory: 1.935}
    share: 0.54
    shares: *a100_pcie

  - name: A10
    match: ["NVIDIA A10", "A10"]
    source: >-
      https://github.com/gmasse/gpu-specs/blob/578a5d7c9d148158822069ce2b43bab0133ff306/specs.md and, for fp16,
      https://github.com/astroC86/gpu-datasheet, both quoting NVIDIA's datasheet
    peaks: {fp64: 0.5, fp32: 31.2, tf32: 62.5, fp16: 125, bf16: 125, int8: 250, memory: 0.6}
    share: 0.34
    shares: {fp64: 0.5, tf32: 0.3, int8: 0.2, memory: 0.61}
    typical:
      - source: *copies
        figures:
          bandwidth/device:rate: 469 GB/s

  # The A10's tensor peaks do not apply. Others quote 70 for fp16 and bf16, which run at one rate.
  - name: A10G
    match: ["NVIDIA A10G"]
    source: >-
      https://huggingface.co/RajBhope/gpu-runtime-predictor/blob/main/gpu_catalog.json and, for memory,
      https://www.baseten.co/blog/nvidia-a10-vs-a10g-for-ml-model-inference/
    peaks: {fp32: 31.2, fp16: 62.5, bf16: 62.5, memory: 0.6}
    share: 0.6
    shares: {fp32: 0.34}

  # Its 72 W limit holds it far below peak.
  - name: L4
    match: ["NVIDIA L4"]
    source: *gpu_specs
    peaks: {fp64: 0.5, fp32: 30.3, tf32: 60, fp16: 121, bf16: 121, fp8: 242, int8: 242, memory: 0.3}
    share: 0.28
    shares: {fp64: 0.5, fp32: 0.25, fp8: 0.25, int8: 0.18, memory: 0.61}
    typical:
      - source: *copies
        figures:
          bandwidth/device:rate: 235 GB/s

  - name: L40
    match: ["NVIDIA L40"]
    source: >-
      https://github.com/Lightning-AI/pytorch-lightning/blob/0099032b35bf52f74c6229793be5891e30f091f4/src/lightning/fabric/utilities/throughput.py,
      quoting NVIDIA's Ada white paper
    peaks: {fp32: 90.5, tf32: 90.5, fp16: 181, bf16: 181, int8: 362}
    share: 0.42
    shares: {fp32: 0.27, tf32: 0.36, int8: 0.2}

  - name: L40S
    match: ["NVIDIA L40S"]
    source: *gpu_specs
    peaks: {fp64: 1.4, fp32: 91.6, tf32: 183, fp16: 362, bf16: 362, fp8: 733, int8: 733, memory: 0.864}
    share: 0.44
    shares: {fp64: 0.5, fp32: 0.34, tf32: 0.36, fp8: 0.34, int8: 0.2, memory: 0.56}

  - name: H100 SXM
    match: ["*H100 80GB HBM3", "*H100-SXM5-80GB"]
    source: &h100 https://archive-lib.hpctech.co.jp/gpuproduct/nvidia-h100.html, quoting NVIDIA's datasheet
    peaks: {fp64: 67, fp32: 67, tf32: 494.5, fp16: 989.5, bf16: 989.5, fp8: 1979, int8: 1979, memory: 3.35}
    share: 0.52
    # fp8 holds with and without fast accumulation.
    shares: &hopper_sxm {fp64: 0.64, fp32: 0.59, tf32: 0.56, bf16: 0.54, fp8: 0.5, int8: 0.52, memory: 0.7}
    typical:
      - source: gpuvet, on H100 SXM cards with driver 580 and cuBLAS 13.1
        measured: true
        power_limit: 700 W
        figures:
          gemm_throughput/fp16/4096x4096x32768:rate: 663 TFLOP/s
          gemm_throughput/bf16/4096x4096x32768:rate: 690 TFLOP/s
          gemm_throughput/tf32/4096x4096x32768:rate: 366 TFLOP/s
          gemm_throughput/fp8_e4m3/4096x4096x65536/fast_accum:rate: 1336 TFLOP/s
          gemm_throughput/int8/4096x4096x65536:rate: 1404 TOP/s
          gemm_throughput/fp32/8192x8192x8192:rate: 48.8 TFLOP/s
          gemm_throughput/fp64/8192x8192x8192:rate: 51.2 TFLOP/s
          gemm_throughput/tf32/4096x4096x32768/operands=fresh:rate: 379 TFLOP/s
          gemm_throughput/fp16/4096x4096x32768/operands=fresh:rate: 695 TFLOP/s
          gemm_throughput/bf16/4096x4096x32768/operands=fresh:rate: 671 TFLOP/s
          gemm_throughput/fp8_e5m2/4096x4096x65536/fast_accum/operands=fresh:rate: 1375 TFLOP/s
          gemm_throughput/fp8_e4m3/4096x4096x65536/fast_accum/operands=fresh:rate: 1400 TFLOP/s
          gemm_throughput/int8/4096x4096x65536/operands=fresh:rate: 1421 TOP/s
          gemm_throughput/fp64/8192x8192x8192/operands=fresh:rate: 56.8 TFLOP/s
          gemm_throughput/fp32/8192x8192x8192/operands=fresh:rate: 51.2 TFLOP/s
          train_step/bf16:step_time: 16.6 ms
          bandwidth/device:rate: 3.02 TB/s
          bandwidth/host_to_device:rate: 42.8 GB/s
          bandwidth/device_to_host:rate: 49.8 GB/s
          latency:launch: 8.1 us
          latency:round_trip: 18.9 us
      - source: >-
          https://github.com/Azure/AI-benchmarking-guide/blob/8fd0c6e1bd0f853ef8f0500a3640a7d80a2a92ef/Azure_Results/ND_H100_v5_results.md
        figures:
          collective/node:bus_bandwidth: 438 GB/s
          nccl-tests/all_reduce/1x8/256MiB:bus_bandwidth: 423 GB/s
          nccl-tests/all_reduce/1x8/512MiB:bus_bandwidth: 438 GB/s
          nccl-tests/all_reduce/1x8/1024MiB:bus_bandwidth: 466 GB/s
          nccl-tests/all_reduce/1x8/2048MiB:bus_bandwidth: 472 GB/s
          nccl-tests/all_reduce/1x8/4096MiB:bus_bandwidth: 476 GB/s
          nccl-tests/all_reduce/1x8/8192MiB:bus_bandwidth: 479 GB/s

  - name: H100 PCIe
    match: ["*H100 PCIe"]
    source: *h100
    peaks: {fp64: 51, fp32: 51, tf32: 378, fp16: 756.5, bf16: 756.5, fp8: 1513, int8: 1513, memory: 2.0}
    share: 0.45
    shares: {fp64: 0.5, fp32: 0.52, fp8: 0.37, int8: 0.27, memory: 0.64}
    typical:
      - source: *copies
        figures:
          bandwidth/device:rate: 1630 GB/s

  - name: H100 NVL
    match: ["*H100 NVL"]
    source: >-
      https://github.com/Lightning-AI/pytorch-lightning/blob/7f0c3436cd3f6ad3753125672024fc415cbcb414/src/lightning/fabric/utilities/throughput.py,
      quoting NVIDIA's datasheet; fp8 and memory from
      https://www.spheron.network/blog/h100-nvl-vs-sxm5-vs-pcie-form-factor-guide/
    peaks: {fp32: 60, tf32: 417.5, fp16: 835.5, bf16: 835.5, fp8: 1670.5, int8: 1670.5, memory: 3.938}
    share: 0.38
    shares: {fp32: 0.44, fp8: 0.32, int8: 0.24, memory: 0.6}

  - name: H200 SXM
    match: ["NVIDIA H200"]
    source: >-
      https://github.com/stas00/ml-engineering/blob/744d01e18b79512572f64a6bbd8b5f4a725203a7/compute/accelerator/README.md
      and, for fp64, https://itkb.uw.cz/2026/06/nvidia-h200-vs-b300-precisions-cores.html,
      both quoting NVIDIA's datasheet
    peaks: {fp64: 67, fp32: 67, tf32: 494.5, fp16: 989, bf16: 989, fp8: 1979, int8: 1979, memory: 4.8}
    share: 0.52
    shares: *hopper_sxm
    typical:
      - source: gpuvet, on H200 SXM cards with driver 580 and cuBLAS 13.1
        measured: true
        power_limit: 700 W
        figures:
          gemm_throughput/fp16/4096x4096x32768:rate: 666 TFLOP/s
          gemm_throughput/bf16/4096x4096x32768:rate: 681 TFLOP/s
          gemm_throughput/tf32/4096x4096x32768:rate: 372 TFLOP/s
          gemm_throughput/fp8_e4m3/4096x4096x65536/fast_accum:rate: 1323 TFLOP/s
          gemm_throughput/int8/4096x4096x65536:rate: 1388 TOP/s
          gemm_throughput/bf16/8192x8192x8192:rate: 644 TFLOP/s
          gemm_throughput/fp32/8192x8192x8192:rate: 50.2 TFLOP/s
          gemm_throughput/fp64/8192x8192x8192:rate: 52.7 TFLOP/s
          gemm_throughput/tf32/4096x4096x32768/operands=fresh:rate: 375 TFLOP/s
          gemm_throughput/fp16/4096x4096x32768/operands=fresh:rate: 687 TFLOP/s
          gemm_throughput/bf16/4096x4096x32768/operands=fresh:rate: 661 TFLOP/s
          gemm_throughput/fp8_e5m2/4096x4096x65536/fast_accum/operands=fresh:rate: 1379 TFLOP/s
          gemm_throughput/fp8_e4m3/4096x4096x65536/fast_accum/operands=fresh:rate: 1386 TFLOP/s
          gemm_throughput/int8/4096x4096x65536/operands=fresh:rate: 1409 TOP/s
          gemm_throughput/fp64/8192x8192x8192/operands=fresh:rate: 58.4 TFLOP/s
          gemm_throughput/fp32/8192x8192x8192/operands=fresh:rate: 51.2 TFLOP/s
          train_step/bf16:step_time: 14.8 ms
          bandwidth/device:rate: 4.21 TB/s
          bandwidth/host_to_device:rate: 55 GB/s
          bandwidth/device_to_host:rate: 53.6 GB/s
          latency:launch: 8.7 us
          latency:round_trip: 20.3 us
      - source: >-
          https://github.com/Azure/AI-benchmarking-guide/blob/8fd0c6e1bd0f853ef8f0500a3640a7d80a2a92ef/Azure_Results/ND_H200_v5_results.md
        figures:
          collective/node:bus_bandwidth: 443 GB/s
          nccl-tests/all_reduce/1x8/256MiB:bus_bandwidth: 432 GB/s
          nccl-tests/all_reduce/1x8/512MiB:bus_bandwidth: 443 GB/s
          nccl-tests/all_reduce/1x8/1024MiB:bus_bandwidth: 468 GB/s
          nccl-tests/all_reduce/1x8/2048MiB:bus_bandwidth: 473 GB/s
          nccl-tests/all_reduce/1x8/4096MiB:bus_bandwidth: 477 GB/s
          nccl-tests/all_reduce/1x8/8192MiB:bus_bandwidth: 480 GB/s

  - name: H200 NVL
    match: ["NVIDIA H200 NVL"]
    source: >-
      https://github.com/gmasse/gpu-specs/blob/578a5d7c9d148158822069ce2b43bab0133ff306/specs.md,
      quoting NVIDIA's datasheet; memory from https://aiwiki.ai/wiki/nvidia_h200/raw
    peaks: {fp64: 60, fp32: 60.3, tf32: 417.5, fp16: 835.5, bf16: 835.5, fp8: 1670.5, int8: 1670.5, memory: 4.8}
    share: 0.48
    shares: {fp64: 0.55, fp32: 0.52, fp8: 0.42, int8: 0.3, memory: 0.62}

  # An H100 that shares its power with a Grace CPU. The memory's peak is that of the slower, 96 GB kind.
  - name: GH200
    match: ["*GH200*"]
    source: &ml_engineering >-
      https://github.com/stas00/ml-engineering/blob/007447327a0cb851796ebf896f975566f8d97f38/compute/accelerator/README.md
    peaks: {fp32: 67, tf32: 494.5, fp16: 989, bf16: 989, fp8: 1979, int8: 1979, memory: 4.0}
    share: 0.44
    shares: {fp32: 0.5, fp8: 0.4, int8: 0.3, memory: 0.62}

  # Other sources give fp64 40, fp32 80 and memory 8.
  - name: B200
    match: ["NVIDIA B200"]
    source: >-
      https://glennklockwood.com/garden/processors/B200 and, for fp64, fp32 and memory,
      https://zdszero.github.io/Computer/Artificial_Intelligence/Hardware.html, both quoting NVIDIA's HGX B200 figures
    peaks: {fp64: 37, fp32: 75, tf32: 1100, fp16: 2250, bf16: 2250, fp8: 4500, int8: 4500, memory: 7.7}
    share: 0.47
    shares: {fp64: 0.6, fp32: 0.64, tf32: 0.42, fp8: 0.42, int8: 0.15, memory: 0.6}
    typical:
      - source: >-
          https://github.com/stas00/ml-engineering/blob/744d01e18b79512572f64a6bbd8b5f4a725203a7/network/README.md
        figures:
          collective/node:bus_bandwidth: 689 GB/s
          nccl-tests/all_reduce/1x8/256MiB:bus_bandwidth: 646 GB/s
          nccl-tests/all_reduce/1x8/512MiB:bus_bandwidth: 689 GB/s
          nccl-tests/all_reduce/1x8/1024MiB:bus_bandwidth: 723 GB/s
          nccl-tests/all_reduce/1x8/2048MiB:bus_bandwidth: 735 GB/s
          nccl-tests/all_reduce/1x8/4096MiB:bus_bandwidth: 741 GB/s
          nccl-tests/all_reduce/1x8/8192MiB:bus_bandwidth: 839 GB/s
          nccl-tests/all_reduce/1x8/16384MiB:bus_bandwidth: 846 GB/s

  # For one of the superchip's two GPUs.
  - name: GB200
    match: ["NVIDIA GB200"]
    source: *ml_engineering
    peaks: {tf32: 1250, fp16: 2500, bf16: 2500, fp8: 5000, int8: 5000, memory: 8.0}
    share: 0.44
    shares: {tf32: 0.38, fp8: 0.39, int8: 0.14, memory: 0.58}
    typical:
      - source: >-
          https://github.com/Azure/AI-benchmarking-guide/blob/2a370be6de9586d365feed77e014a73f25198f4d/Azure_Results/ND_GB200_v6_results.md
        figures:
          gemm_throughput/fp8_e4m3/4096x4096x65536/fast_accum:rate: 2877 TFLOP/s
          bandwidth/host_to_device:rate: 201 GB/s
          bandwidth/device_to_host:rate: 193 GB/s

  # It has no int8 floor, because sources differ on that peak by a factor of 36.
  - name: B300
    match: ["NVIDIA B300*"]
    source: https://glennklockwood.com/garden/processors/B300, quoting NVIDIA's HGX B300 figures
    peaks: {fp64: 1.25, fp32: 75, tf32: 1125, fp16: 2250, bf16: 2250, fp8: 4500, memory: 8.0}
    share: 0.45
    shares: {fp64: 0.5, fp32: 0.6, tf32: 0.4, fp8: 0.4, memory: 0.58}

  - name: MI300X
    match: ["*MI300X*"]
    sm_count: 304
    source: https://github.com/ROCm/ROCm/blob/41a18f236b83ad9844019fbfbb07eef68bb437f8/docs/conceptual/gpu-arch/mi300.md
    peaks: {fp64: 163.4, fp32: 163.4, tf32: 653.7, fp16: 1307.4, bf16: 1307.4, fp8: 2614.9, int8: 2614.9, memory: 5.3}
    share: 0.38
    shares: {fp64: 0.3, fp32: 0.35, tf32: 0.25, fp8: 0.27, int8: 0.15, memory: 0.52}
    typical:
      - source: >-
          https://github.com/samuel-bohman/AI-benchmarking-guide/blob/3de0c294fd1059a91a2c158712c4a078619d73e8/Azure_Results/ND_MI300X_v5_results.md
        figures:
          gemm_throughput/fp8_e4m3/4096x4096x65536/fast_accum:rate: 1015 TFLOP/s
          bandwidth/device:rate: 4.11 TB/s
          bandwidth/host_to_device:rate: 55 GB/s
          bandwidth/device_to_host:rate: 56 GB/s
          collective/node:bus_bandwidth: 309 GB/s
          nccl-tests/all_reduce/1x8/256MiB:bus_bandwidth: 303 GB/s
          nccl-tests/all_reduce/1x8/512MiB:bus_bandwidth: 309 GB/s
          nccl-tests/all_reduce/1x8/1024MiB:bus_bandwidth: 314 GB/s
          nccl-tests/all_reduce/1x8/2048MiB:bus_bandwidth: 315 GB/s
          nccl-tests/all_reduce/1x8/4096MiB:bus_bandwidth: 315 GB/s
          nccl-tests/all_reduce/1x8/8192MiB:bus_bandwidth: 317 GB/s
