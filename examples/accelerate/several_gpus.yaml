# DDP on one machine. Pass --num_processes to accelerate launch for another number of GPUs.
compute_environment: LOCAL_MACHINE
distributed_type: MULTI_GPU
mixed_precision: bf16
num_processes: 8
use_cpu: false
