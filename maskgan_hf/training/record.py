"""What a run did and measured, kept in the configs so that every later save can write a model card."""

from typing import Any

_SETTINGS = (
    "windowing mask_strategy mask_rate learning_rate generator_learning_rate discriminator_learning_rate reward "
    "sharpness baseline gamma discriminator_updates mle_weight seed"
)


def update_record(trainer: Any) -> None:
    model, args, config = trainer.model, trainer.args, trainer.model.generator.config
    if not trainer.state.global_step:
        return
    settings = {
        "window_length": config.window_length,
        "batch size": args.train_batch_size * args.gradient_accumulation_steps * args.world_size,
        **({"lora_rank": config.lora_rank} if config.lora_rank else {}),
        **{name: getattr(args, name) for name in _SETTINGS.split()},
    }
    record = {"data": trainer.data_name, "stages": _stages(trainer), "settings": settings}
    for network in (model, *model.children()):
        network.config.record = record | {"outcome": trainer.quality.outcome}


def _stages(trainer: Any) -> dict[str, dict[str, Any]]:
    measured = {log["step"]: log["eval_perplexity"] for log in trainer.state.log_history if "eval_perplexity" in log}
    checks, stages = trainer.quality.checks, {}
    for stage, steps in trainer.schedule.steps.items():
        if (end := min(steps.stop, trainer.state.global_step)) > steps.start:
            stages[stage] = {"steps": end - steps.start}
            if stage in ("mle", "adversarial"):
                stages[stage]["perplexity"] = measured.get(end)
    for stage, check in (("mle", checks and checks[0]), ("adversarial", trainer.quality.kept)):
        if check and stage in stages:  # both from the checks, so that the two rows are of the same windows and masks
            stages[stage] |= {name: check.get(f"quality_{name}") for name in ("perplexity", "headline")}
    return stages
