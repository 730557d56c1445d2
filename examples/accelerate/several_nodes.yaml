# DDP on two machines of 8 GPUs, which share output_dir. On each:
# accelerate launch --config_file examples/accelerate/several_nodes.yaml --main_process_ip ADDRESS --machine_rank N -m maskgan_hf train ...
compute_environment: LOCAL_MACHINE
distributed_type: MULTI_GPU
mixed_precision: bf16
num_machines: 2
num_processes: 16
machine_rank: 0
main_process_port: 29500
rdzv_backend: static
same_network: true
use_cpu: false
