# FSDP2 on one machine, for a backbone whose optimizer state does not fit one GPU. The trainer chooses what to wrap.
compute_environment: LOCAL_MACHINE
distributed_type: FSDP
fsdp_config:
  fsdp_version: 2
  fsdp_cpu_ram_efficient_loading: false
  fsdp_reshard_after_forward: false
mixed_precision: bf16
num_processes: 8
use_cpu: false
