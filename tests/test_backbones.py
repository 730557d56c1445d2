"""The contract that every family meets."""

from copy import deepcopy

import pytest
import torch
import transformers as hf
from tiny import FAMILIES, base_model, batch_for, build, examples_for, same, weights
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

from maskgan_hf import MaskGANCritic, MaskGANDiscriminator, MaskGANGenerator, MaskGANModel, networks
from maskgan_hf.backbones import pretrained, recurrence
from maskgan_hf.backbones.packing import Packing


@pytest.fixture(params=[*FAMILIES, "gemma2"])
def family(request):
    return request.param


def close(first, second):
    torch.testing.assert_close(first, second, atol=2e-5, rtol=1e-4)


def parallel(network, batch):
    everywhere = torch.ones(len(batch.targets), batch.targets.shape[1] + 1, dtype=torch.bool)
    return network.backbone(network.encode(batch), batch.targets, everywhere)


def test_stepping_equals_the_parallel_pass_even_as_rows_move(pair):
    generator, batch = pair[0].generator, batch_for(*pair)
    expected, state = parallel(generator, batch), generator.encode(batch)
    inputs = torch.nn.functional.pad(batch.targets, (1, 0), value=generator.config.start_id)
    rows = torch.arange(len(inputs))
    for step in range(2, inputs.shape[1]):
        if step == 4:
            rows = torch.tensor([4, 0, 0, 2])
            state = state.select(rows)
        wanted = (rows + step) % 3 > 0
        hidden, state = generator.backbone.step(
            state, inputs[rows, 0 if step == 2 else step : step + 1], wanted.nonzero()[:, 0]
        )
        close(hidden, expected[rows[wanted], step])


def test_the_future_is_invisible(pair):
    generator, batch = pair[0].generator, batch_for(*pair)
    targets = batch.targets.clone()
    targets[:, 3:] = 30
    before, after = parallel(generator, batch), parallel(generator, batch._replace(targets=targets))
    close(before[:, :4], after[:, :4])
    assert not torch.allclose(before[:, 4], after[:, 4])


def test_padding_and_neighbours_change_nothing(pair, monkeypatch):
    monkeypatch.setattr(pretrained, "_TOKENS_A_PASS_COSTS", 2)  # so that rows are grouped by length
    model, examples = pair[0], examples_for(*pair)
    layout = model.generator.backbone.layout
    batch = layout.batch(examples)
    log_prob, logits = model.generator(*batch).log_prob, model.discriminator(*batch[:4]).logits
    for row, example in enumerate(examples):
        alone = layout.batch([example])
        close(model.generator(*alone).log_prob[alone.blanks], log_prob[row, batch.blanks[row]])
        close(model.discriminator(*alone[:4]).logits[alone.blanks], logits[row, batch.blanks[row]])


def test_the_last_token_reaches_the_first_fill(pair):
    generator = pair[0].generator
    example = examples_for(*pair, size=1)[0]._replace(kept=[[30], [31, 32]], fills=[[33]], hints=[0])
    batches = [generator.backbone.layout.batch([example._replace(kept=[[30], [31, last]])]) for last in (32, 34)]
    assert generator(*batches[0]).loss != generator(*batches[1]).loss


def test_saving_and_loading_gives_the_same_output(pair, tmp_path):
    model, batch = pair[0], batch_for(*pair)
    model.save_pretrained(tmp_path / "whole")
    loaded = hf.AutoModel.from_pretrained(tmp_path / "whole")
    assert isinstance(loaded, MaskGANModel)
    assert sum(p.numel() for p in loaded.parameters()) == sum(p.numel() for p in model.parameters())  # still tied
    close(loaded.generator(*batch).log_prob, model.generator(*batch).log_prob)
    for name, kind in {
        "generator": MaskGANGenerator,
        "discriminator": MaskGANDiscriminator,
        "critic": MaskGANCritic,
    }.items():
        kind.from_pretrained(tmp_path / "whole").save_pretrained(tmp_path / name)
        alone = hf.AutoModel.from_pretrained(tmp_path / name)
        assert isinstance(alone, kind)
        assert same(weights(alone), weights(getattr(model, name)))


@pytest.mark.parametrize("family", ["t5", "bart", "gpt2", "llama", "gemma2"])
def test_logits_are_those_of_the_wrapped_model(family):
    model, tokenizer = base_model(family)
    original = deepcopy(model)
    backbone = MaskGANModel.from_backbone(model, tokenizer).generator.backbone
    context, inputs = torch.randint(25, 60, (2, 1, 7))
    hidden = backbone.decode(backbone.encode(context, torch.tensor([7])), inputs, inputs > 0)
    if original.config.is_encoder_decoder:
        expected = original(context, decoder_input_ids=inputs).logits[0]
    else:
        expected = original(torch.cat([context, inputs], 1)).logits[0, 7:]
    close(backbone.logits(hidden[0])[:, : expected.shape[1]], expected)


@pytest.mark.parametrize("run", [recurrence.run_unrolled, recurrence.run_fused])
@pytest.mark.parametrize("has_start", [True, False])
def test_the_recurrence_equals_torchs_lstm(run, has_start, monkeypatch):
    monkeypatch.setattr(recurrence, "run_unrolled", run)
    stack, inputs = recurrence.Stack(5, 1, 0.0), torch.randn(4, 6, 5, requires_grad=True)
    lengths, start = torch.tensor([2, 6, 1, 2]), torch.randn(2, 4, 5, requires_grad=True)

    oracle = torch.nn.LSTM(5, 5)
    oracle.load_state_dict(stack.layers[0].state_dict())

    def with_gradients(module, output, h, c):
        total = output.sin().sum() + (h * c).cos().sum()
        return [output, h, c, *torch.autograd.grad(total, [inputs, start, *module.parameters()], allow_unused=True)]

    packed = pack_padded_sequence(inputs, lengths, batch_first=True, enforce_sorted=False)
    output, (h, c) = oracle(packed, tuple(start[:, None]) if has_start else None)
    expected = with_gradients(oracle, pad_packed_sequence(output, batch_first=True)[0], h[0], c[0])
    output, [last] = stack(inputs, Packing(lengths, inputs[..., 0]), [tuple(start)] if has_start else None)
    close(with_gradients(stack, output, *last), expected)


@pytest.mark.parametrize("family", ["t5", "gpt2"])
def test_fast_layers_give_the_outputs_and_gradients_of_the_plain_ones(family, monkeypatch):
    outcomes = []
    for fast in (True, False):
        if not fast:
            monkeypatch.setattr(pretrained, "use_faster_layers", lambda model: None)
            monkeypatch.setattr(pretrained, "look_up_sparsely", lambda table, tokens: table(tokens))
        model, tokenizer = build(family)
        batch = batch_for(model, tokenizer, size=3)
        model(*batch, stage="adversarial").loss.backward()
        with torch.no_grad():
            outcomes.append([model.generator(*batch).log_prob, *(p.grad for p in model.parameters())])
    close(*outcomes)


def test_dropout_keeps_one_mask_along_a_row():
    inputs = torch.randn(3, 5, 32)
    output, _ = recurrence.Stack(32, 1, 0.5)(inputs, Packing(torch.tensor([5, 5, 5]), inputs[..., 0]))
    dropped = output == 0
    assert torch.equal(dropped, dropped[:, :1].expand_as(dropped))
    assert not torch.equal(dropped[0], dropped[1])


def test_fresh_attention_and_look_ahead_leave_the_language_model_intact():
    tokenizer = build("lstm")[1]
    model = MaskGANModel.from_backbone("lstm", tokenizer, hidden_size=16)
    backbone, batch = model.generator.backbone, batch_for(model, tokenizer)
    state = model.generator.encode(batch)
    state.cells[:] = [(h * 0, c * 0) for h, c in state.cells]
    close(model.generator.score(state, batch), model.generator.score(None, batch))
    backbone.adopt_language_model()
    assert same(weights(backbone.encoder), weights(backbone.decoder))


def test_logits_are_held_a_chunk_at_a_time_with_the_same_gradient(monkeypatch):
    model, tokenizer = build("gpt2")
    generator, batch = model.generator, batch_for(model, tokenizer, size=32)
    width = generator.config.vocab_size

    def run():
        held = []
        with torch.autograd.graph.saved_tensors_hooks(lambda x: held.append(x) or x, lambda x: x):
            loss = generator(*batch).loss
        rows = sum(len(x) for x in held if x.ndim == 2 and x.shape[1] == width)
        return rows, torch.autograd.grad(loss, list(generator.parameters()))

    all_rows, expected = run()
    monkeypatch.setattr(networks.generator, "LOGITS_AT_ONCE", 8 * width)
    few_rows, gradients = run()
    assert few_rows <= 16 < batch.blanks.sum() <= all_rows
    close(gradients, expected)


def test_the_discriminator_may_be_smaller_but_not_of_another_family():
    model, tokenizer = base_model("gpt2")
    whole = MaskGANModel.from_backbone(model, tokenizer, discriminator=base_model("gpt2", width=8)[0])
    assert whole.critic.config.hidden_size == 8
    assert whole(*batch_for(whole, tokenizer), stage="adversarial").loss.isfinite()
    with pytest.raises(ValueError, match="family"):
        MaskGANModel.from_backbone(base_model("gpt2")[0], tokenizer, discriminator=base_model("bart")[0])


def test_a_misspelled_setting_is_refused():
    with pytest.raises(ValueError, match="no setting hiden_size"):
        build("lstm", hiden_size=3)
    with pytest.raises(ValueError, match="Did you mean hidden_size"):
        MaskGANGenerator.config_class(hiden_size=3)
