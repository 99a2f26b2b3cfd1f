import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from sayso.core.errors import SaysoError
from sayso.io.kaldi.archive import read_archive, write_archive
from sayso.io.kaldi.model import read_gmm, read_model, read_tree, write_gmm, write_model, write_tree
from support.kaldi_files import PDFS_BY_PHONE, make_small_model

MODEL = make_small_model()
STATE_TEMPLATE = "<State> {0} <PdfClass> {0} <Transition> {0} 0.75 <Transition> {1} 0.25 </State>\n"
TOPOLOGY = (
    "<Topology> <TopologyEntry> <ForPhones> 1 2 3 4 </ForPhones>\n"
    f"{STATE_TEMPLATE.format(0, 1)}{STATE_TEMPLATE.format(1, 2)}<State> 2 </State> </TopologyEntry> </Topology>\n"
)


def assert_model_equal(actual):
    assert actual.topology == MODEL.topology
    assert_array_equal(actual.triples, MODEL.triples)
    assert_allclose(actual.log_probs, MODEL.log_probs, rtol=1e-5)
    for actual_gmm, expected_gmm in zip(actual.gmms, MODEL.gmms, strict=True):
        for array, expected in zip(actual_gmm, expected_gmm):
            assert_allclose(array, expected, rtol=1e-5)


@pytest.mark.parametrize("binary", [True, False])
def test_model_and_tree_round_trip(tmp_path, binary):
    write_model(tmp_path / "mdl", MODEL, binary)
    write_tree(tmp_path / "tree", PDFS_BY_PHONE, binary)
    assert_model_equal(read_model(tmp_path / "mdl"))
    assert read_tree(tmp_path / "tree", MODEL.topology) == PDFS_BY_PHONE


@pytest.mark.parametrize("write_binary", [True, False])
@pytest.mark.parametrize("kaldi_binary", ["true", "false"])
def test_model_files_round_trip_through_kaldi(tmp_path, kaldi, write_binary, kaldi_binary):
    write_model(tmp_path / "mdl", MODEL, write_binary)
    write_tree(tmp_path / "tree", PDFS_BY_PHONE, write_binary)
    write_gmm(tmp_path / "dubm", MODEL.gmms[2], write_binary)
    for program, name in [("gmm-copy", "mdl"), ("copy-tree", "tree"), ("gmm-global-copy", "dubm")]:
        kaldi(f"{program} --binary={kaldi_binary} {name} {name}2", tmp_path)
    assert_model_equal(read_model(tmp_path / "mdl2"))
    assert read_tree(tmp_path / "tree2", MODEL.topology) == PDFS_BY_PHONE
    assert_allclose(read_gmm(tmp_path / "dubm2").means, MODEL.gmms[2].means, rtol=1e-5)


def test_kaldi_log_likelihoods_match_written_parameters(tmp_path, kaldi):
    frames = np.random.default_rng(1).normal(size=(4, 3))
    write_model(tmp_path / "mdl", MODEL)
    write_archive(tmp_path / "feats", [("a", frames)])
    kaldi("gmm-compute-likes mdl ark:feats ark:log_likelihoods", tmp_path)
    [(_, log_likelihoods)] = read_archive(tmp_path / "log_likelihoods")
    for pdf, (weights, means, variances) in enumerate(MODEL.gmms):
        densities = np.exp(-((frames[:, None] - means) ** 2) / (2 * variances)) / np.sqrt(2 * np.pi * variances)
        assert_allclose(log_likelihoods[:, pdf], np.log(densities.prod(axis=2) @ weights), rtol=1e-4)


@pytest.mark.parametrize("binary", ["true", "false"])
def test_read_tree_supports_shared_pdfs(tmp_path, kaldi, binary):
    (tmp_path / "topo").write_text(TOPOLOGY)
    (tmp_path / "sets").write_text("1\n2 4\n3\n")
    kaldi(f"gmm-init-mono --binary={binary} --shared-phones=sets topo 3 mdl tree", tmp_path)
    assert b"SE " in (tmp_path / "tree").read_bytes()
    model = read_model(tmp_path / "mdl")
    pdfs = read_tree(tmp_path / "tree", model.topology)
    assert pdfs == {1: [0, 1], 2: [2, 3], 3: [4, 5], 4: [2, 3]}
    assert all(pdfs[phone][state] == pdf for phone, state, pdf in model.triples)


@pytest.mark.parametrize("binary", ["true", "false"])
def test_read_model_rejects_chain_topology(tmp_path, kaldi, binary):
    chain_topology = TOPOLOGY.replace("<PdfClass> 0", "<ForwardPdfClass> 0 <SelfLoopPdfClass> 2")
    (tmp_path / "topo").write_text(chain_topology)
    kaldi(f"gmm-init-mono --binary={binary} topo 3 mdl tree", tmp_path)
    with pytest.raises(SaysoError, match="chain topology"):
        read_model(tmp_path / "mdl")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("ContextDependency 3 1 ToPdf CE 0 EndContextDependency", "only monophone"),
        ("ContextDependency 1 0 ToPdf TE 0 2 ( NULL CE 0 ) EndContextDependency", "no pdf for phone 2"),
        ("ContextDependency 1 0 ToPdf " + "TE 0 1 ( " * 300, "depth exceeds the maximum of 200"),
    ],
    ids=["triphone", "short", "deep"],
)
def test_read_tree_rejects_invalid_trees(tmp_path, text, message):
    (tmp_path / "tree").write_text(text)
    with pytest.raises(SaysoError, match=message):
        read_tree(tmp_path / "tree", MODEL.topology)


def test_read_gmm_accepts_legacy_format_and_validates_type_and_variances(tmp_path):
    text = "<DiagGMMBegin> <WEIGHTS> [ 1 ]\n<MEANS_INVVARS> [\n 8 2 ]\n<INV_VARS> [\n 4 {} ]\n<DiagGMMEnd>\n"
    (tmp_path / "dubm").write_text(text.format(0.5))
    assert [array.tolist() for array in read_gmm(tmp_path / "dubm")] == [[1], [[2, 4]], [[0.25, 2]]]
    with pytest.raises(SaysoError, match="expected <TransitionModel>, got '<DiagGMMBegin>'"):
        read_model(tmp_path / "dubm")
    (tmp_path / "dubm").write_text(text.format(-1))
    with pytest.raises(SaysoError, match="variances must be > 0, got -1"):
        read_gmm(tmp_path / "dubm")
