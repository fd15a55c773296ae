"""`make torch-test` runs these, in an environment that has PyTorch."""

import numpy as np
import pytest
import torch

import infermux

ROWS = torch.export.Dim("rows", min=1, max=64)


class Net(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.table, self.norm = torch.nn.Embedding(10, 8), torch.nn.BatchNorm1d(8)

    def forward(self, ids, *, scale):
        scale[:, :4].mul_(2)
        embedded = self.norm(self.table(ids)).relu_()
        return {"sum": embedded * scale, "best": embedded.argmax(1)}


class Counter(torch.nn.Module):
    def __init__(self, is_parameter):
        super().__init__()
        self.count = torch.nn.Parameter(torch.ones(1), False) if is_parameter else torch.nn.Buffer(torch.ones(1))

    def forward(self, ids, *, scale):
        with torch.no_grad():
            self.count.add_(1)
            scale.mul_(2)
        return scale * self.count + ids[:, None]


def export(module, path):
    example = (torch.tensor([1, 2]),), {"scale": torch.ones(2, 8)}
    torch.export.save(
        torch.export.export(module, *example, dynamic_shapes={"ids": [ROWS], "scale": [ROWS, None]}), path
    )
    return path


def test_open_shapes_keywords_and_an_input_that_is_written_to(tmp_path):
    net = Net().eval()
    with infermux.compile_model(export(net, tmp_path / "net.pt2")) as model:
        assert [spec.name for spec in (*model.inputs, *model.outputs)] == ["ids", "scale", "output_0", "output_1"]
        for rows in [3, 1, 7]:
            ids, scale = np.arange(rows), np.full((rows, 8), 3, np.float32)
            result, right = model([ids, scale]), net(torch.tensor(ids), scale=torch.tensor(scale))
            assert (result.device, result.precision, result[1].tolist()) == ("TORCH", "fp32", right["best"].tolist())
            assert np.allclose(result[0], right["sum"].detach())
        for ids in [np.array([99]), np.zeros(65, int)]:
            with pytest.raises(infermux.UnsupportedError, match="refuses the request"):
                model([ids, np.ones((len(ids), 8))])


def test_a_program_with_state_and_a_file_of_another_kind_are_refused(tmp_path):
    for net in [Net().train(), Counter(is_parameter=False), Counter(is_parameter=True)]:
        model = infermux.compile_model(export(net, tmp_path / "state.pt2"), "TORCH")
        with model, pytest.raises(infermux.UnsupportedError, match="eval mode"):
            model([np.arange(2), np.ones((2, 8))])
    torch.save(Net().state_dict(), tmp_path / "weights.pt2")
    with pytest.raises(infermux.BadModelError, match="not a file saved by torch.export"):
        infermux.compile_model(tmp_path / "weights.pt2", "TORCH")
