"""Free text: when a column is taken for it, how it is encoded, and how it is stored."""

import pickle
import uuid

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import pdist
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss, roc_auc_score
from sklearn.pipeline import make_pipeline

from eigenfit import AutoClassifier, AutoRegressor, SpectralRegressor, load, save
from eigenfit._columns import TableEncoder
from eigenfit._storage import container

N = np.arange(200)
FILLERS = [a + b for a in ("ka", "lo", "mi", "nu") for b in ("ra", "se", "ti", "vo", "wu")]
TITLES = [f"{FILLERS[i % 20]} {FILLERS[i // 20]}" for i in N]


def reviews(n, seed=0):
    """Texts of random words, and a target that is 1 for "good" and -1 for "awful" among them."""
    random = np.random.default_rng(seed)
    y = random.choice([-1.0, 1.0], n)
    words = np.c_[random.choice(FILLERS, (n, 6)), np.where(y > 0, "good", "awful")]
    return pd.DataFrame({"c": [" ".join(row) for row in random.permuted(words, axis=1)]}), y


def column(cells):
    return pd.DataFrame({"c": cells})


def zipf_texts(n, seed, n_words=20, vocabulary=5000):
    """Texts with as many rare words as natural ones have."""
    random, chances = np.random.default_rng(seed), 1 / np.arange(5, vocabulary + 5)
    ranks = random.choice(vocabulary, (n, n_words), p=chances / chances.sum())
    return [" ".join(f"w{rank}" for rank in row) for row in ranks]


@pytest.mark.parametrize("coded", [False, True])
def test_the_columns_are_tf_idf_with_the_rarest_terms_faded(coded):
    texts = zipf_texts(230, 0, vocabulary=300)
    encoder = TableEncoder(coded=coded).fit(column(texts[:200]))
    counter = TfidfVectorizer(ngram_range=(1, 2), sublinear_tf=True, use_idf=False)
    frequencies, terms = counter.fit_transform(texts).toarray(), counter.get_feature_names_out()
    n_rows = np.count_nonzero(frequencies[:200], axis=0)
    margins = n_rows / [len(term.split()) for term in terms] - 1
    kept = margins >= 1
    expected = frequencies[:, kept] * (1 + np.log(200 / n_rows[kept]))
    expected *= np.sqrt(margins[kept] / (margins[kept] + 4))
    expected *= np.sqrt(8 / expected[:200].var(axis=0).sum())
    order = np.argsort(encoder.columns[0].coding.terms)
    assert_allclose(encoder.transform(column(texts))[:, order], expected)


@pytest.mark.parametrize(("seed", "n", "n_words"), [(0, 250, 20), (1, 500, 8), (2, 1000, 40)])
def test_new_texts_are_encoded_as_training_texts_are(seed, n, n_words):
    X = column(zipf_texts(n + 1000, seed, n_words))
    Z = TableEncoder().fit(X[:n]).transform(X)
    seen, new = Z[:n], Z[n:]
    # A coding that favours its training texts shifts these means by whole standard deviations.
    assert np.abs((new.mean(axis=0) - seen.mean(axis=0)) / seen.std(axis=0)).max() < 0.4
    along_mean = Z @ new.mean(axis=0)
    assert abs(along_mean[n:].mean() - along_mean[:n].mean()) < 0.3 * along_mean.std()
    assert 0.9 < np.sqrt(new.var(axis=0).sum() / seen.var(axis=0).sum()) < 1.05


def test_order_and_library_do_not_matter_and_weights_act_as_repeats_on_the_scale():
    X, w = reviews(80)[0], 1 + np.arange(80) % 2
    expected = TableEncoder().fit_transform(X)
    backwards = pl.DataFrame({"c": X["c"].tolist()[::-1]})
    assert_allclose(TableEncoder().fit(backwards).transform(X), expected)
    weighted = TableEncoder().fit_transform(X, sample_weight=w)
    assert np.repeat(weighted, w, axis=0).var(axis=0).sum() == pytest.approx(8)


def test_gaps_and_unseen_words():
    X = reviews(80)[0]
    X.loc[:9, "c"] = None
    encoder = TableEncoder().fit(X)
    assert "terms), 12.5% missing" in encoder.uses["c"]
    Z = encoder.transform(column(["good kara", "GOOD  kara.", None, "", "zebra", "yak"]))
    assert_array_equal(Z[0], Z[1])
    assert_array_equal(Z[2:4], [[0] * (encoder.width - 1) + [1]] * 2)
    assert_array_equal(Z[4:], 0)
    with pytest.warns(UserWarning, match="Most values of 'c', such as 'sehr gut'"):
        encoder.transform(column(["sehr gut"] * 5))


def test_shared_punctuation_does_not_make_a_text_known():
    encoder = TableEncoder().fit(reviews(80)[0] + "!")
    assert encoder.count_unseen(column(["sehr gut!", "good!", "!"])) == {"c": 1}


@pytest.mark.parametrize(
    ("yes", "no"),
    [
        ("refund", ""),
        (":)", ":("),
        (":-)", ";-)"),
        ("C++", "C#"),
        ("⭐", ""),
        ("❤️", "💔"),
        ("€", "$"),
        ("我很喜欢", "我不喜欢"),
    ],
)
def test_one_word_or_symbol_decides(yes, no):
    y = np.random.default_rng(0).random(250) < 0.4
    texts = zipf_texts(250, 1, n_words=8, vocabulary=30)
    X = column([f"{text} {yes if label else no}" for text, label in zip(texts, y, strict=True)])
    model = AutoClassifier(effort="fast", n_jobs=1).fit(X[:120], y[:120])
    assert model.score(X[120:], y[120:]) == 1


def test_the_stated_scores_hold_on_new_texts():
    random, chances = np.random.default_rng(0), 1 / np.arange(5, 2005)
    favoured = chances * np.where(np.arange(2000) // 30 == 1, 3, 1)
    y, by_class = np.arange(1400) % 2, [p / p.sum() for p in (chances, favoured)]
    X = column([" ".join(f"w{r}" for r in random.choice(2000, 20, p=by_class[c])) for c in y])
    model = AutoClassifier(effort="fast", n_jobs=1).fit(X[:400], y[:400])
    predicted = model.predict_proba(X[400:])[:, 1]
    peer = make_pipeline(TfidfVectorizer(), LogisticRegression(C=10)).fit(X["c"][:400], y[:400])
    auc = roc_auc_score(y[400:], predicted)
    assert auc > roc_auc_score(y[400:], peer.decision_function(X["c"][400:])) - 0.01
    assert predicted.mean() == pytest.approx(0.5, abs=0.02)
    assert model.validation_scores_["log_loss"] == pytest.approx(log_loss(y[400:], predicted), 0.2)


def test_the_words_of_short_titles_are_used_and_a_common_title_has_its_own_effect():
    random = np.random.default_rng(0)
    picks, effects = random.integers(0, 20, (600, 3)), random.normal(size=20)
    picks[::10], picks[1::10] = [0, 1, 2], [2, 1, 0]
    y = effects[picks].sum(axis=1) + 3 * (np.arange(600) % 10 == 0)
    X = column([" ".join(FILLERS[j] for j in row) for row in picks])
    model = AutoRegressor(effort="fast", n_jobs=1).fit(X[:300], y[:300])
    assert model.score(X[300:], y[300:]) > 0.95


def test_titles_that_recur_only_within_a_group_are_text():
    X = column(np.repeat([f"{title} kit" for title in TITLES[:60]], 5))
    assert TableEncoder().fit(X).kinds == {"c": "category"}
    assert TableEncoder().fit(X, groups=np.arange(300) // 5).kinds == {"c": "text"}


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("grouped", [False, True])
def test_terms_are_counted_by_source_and_rare_ones_leave_no_trace(seed, grouped):
    texts = zipf_texts(150, seed, vocabulary=200)
    texts += ["a secret that one person tells again and again"] * (9 if grouped else 4)
    sources = [f"p{min(i, 150) // 3}" if grouped else i for i in range(len(texts))]
    encoder = TableEncoder().fit(column(texts), groups=sources if grouped else None)
    coding, Z = encoder.columns[0].coding, encoder.transform(column(texts))
    expected = [
        len({s for s, text in zip(sources, texts, strict=True) if f" {term} " in f" {text} "})
        for term in coding.terms
    ]
    assert coding.n_sources.tolist() == expected and b"secret" in pickle.dumps(coding)

    encoder.columns[0].coding = common = coding.without_rare_terms(5)
    is_common = np.array(expected) >= 5
    assert common.terms == np.array(coding.terms)[is_common].tolist()
    assert not common.scales[~is_common].any() and b"secret" not in pickle.dumps(common)
    assert_array_equal(encoder.transform(column(texts), warn=False), Z * is_common)
    encoder.columns[0].coding = coding.without_rare_terms(1000)
    assert_array_equal(encoder.transform(column(texts)), 0 * Z)


@pytest.mark.parametrize(
    ("form", "text"),
    [
        (lambda X: X, "c"),
        (lambda X: X, ["c"]),
        (lambda X: X, pd.Index(["c"])),
        (lambda X: X, -1),
        (lambda X: X.astype({"c": "category"}), ("c",)),
        (lambda X: pl.DataFrame(X.to_dict("list")), "c"),
        (lambda X: X.to_numpy(), np.array([1])),
        (lambda X: X.set_axis([1, 0], axis=1), 0),
    ],
)
def test_text_names_columns(form, text, tmp_path):
    X = form(pd.DataFrame({"x": N % 7, "c": [f"{FILLERS[i % 4]} kit" for i in N]}))
    model = AutoRegressor(SpectralRegressor("linear"), text=text).fit(X, N % 4)
    assert [use.split()[0] for use in model.columns_.values()] == ["number", "free"]
    save(model, tmp_path / "model")
    assert_allclose(load(tmp_path / "model").predict(X), N % 4, atol=0.01)


@pytest.mark.parametrize(
    ("form", "text", "message"),
    [
        (lambda X: X, "titel", "has no column 'titel'. Did you mean 'title'"),
        (lambda X: X, 2, "position 2, but X has 2 columns"),
        (lambda X: X, True, "must be a column's name or position"),
        (lambda X: X, [0.5], "must be a column's name or position"),
        (lambda X: pl.DataFrame(X.to_dict("list")), "tags", "each cell holds several values"),
        (lambda X: X[["title"]].to_numpy(), "title", "have no names. Give its position"),
    ],
)
def test_mistakes_in_text(form, text, message):
    X = form(pd.DataFrame({"title": FILLERS, "tags": [["a", "b"]] * 20}))
    with pytest.raises(ValueError, match=message):
        AutoClassifier(text=text).fit(X, N[:20] % 2)


@pytest.mark.parametrize(
    ("cells", "advice"),
    [
        ([f"secret {i}x" for i in N], "pass text='c'"),
        ([*map(str, N[:60] % 6), *["unknown"] * 9], "a word is among them"),
        (["7,771"] * 200, "as in English"),
    ],
)
def test_stored_warnings_quote_no_cell(cells, advice):
    said = " ".join(TableEncoder().fit(column(cells)).warnings)
    assert advice in said and not any(cell in said for cell in cells)


@pytest.mark.parametrize(
    ("name", "cells", "kind"),
    [
        ("c", [f"I liked order {i}, {FILLERS[i % 20]} a great deal" for i in N], "text"),
        ("c", [f"这个产品的质量非常好我很喜欢{i % 7} {i}" for i in N], "text"),
        ("c", [f"यह बहुत अच्छा है और सस्ता {i % 7} {i}" for i in N], "text"),
        ("c", [f"I agree with statement {i % 20} in part" for i in N], "category"),
        ("c text", [f"I agree with statement {i % 20} in part" for i in N], "text"),
        ("c", [f"{FILLERS[i % 20]} {i}" for i in N], "dropped"),
        ("c_text", [f"{FILLERS[i % 20]} {i}" for i in N], "text"),
        ("c_text", FILLERS * 10, "category"),
        ("c", [str(uuid.uuid5(uuid.NAMESPACE_OID, str(i))) for i in N], "dropped"),
        ("c", [f"/srv/shop/images/{FILLERS[i % 20]}/large/{i}.png" for i in N], "dropped"),
        ("c", [str(np.full(2000, (1 + i) * 1e-9)) for i in N], "dropped"),
        ("c", [f"{title} kit" for title in TITLES], "text"),
        ("product_name", [f"{title} kit" for title in TITLES], "text"),
        ("name", [f"{title} kit" for title in TITLES], "dropped"),
        ("c", TITLES, "dropped"),
        ("c", TITLES + TITLES[:100], "text"),
        ("c", pd.Categorical(TITLES + TITLES[:100]), "category"),
        ("c", TITLES * 3, "category"),
        ("c", [f"North {title.replace(' ', '')}" for title in TITLES + TITLES[:100]], "category"),
        ("c", [f"{FILLERS[i % 20]}-{i % 140}-X" for i in N], "category"),
        ("address", [f"{i} Old Mill Road, {FILLERS[i % 20]} Town" for i in N], "dropped"),
    ],
)
def test_what_is_taken_for_text(name, cells, kind):
    assert TableEncoder().fit(pd.DataFrame({name: cells})).columns[0].kind == kind


def test_texts_that_recur_stay_apart():
    X = pd.DataFrame({"c text": [f"I agree with statement {i % 40} in part" for i in N]})
    assert pdist(TableEncoder().fit(X).transform(X[:40])).min() > 1


def test_text_that_differs_only_in_lone_words_is_dropped_with_a_warning():
    encoder = TableEncoder().fit(column([f"The parcel was sent as number {i}" for i in N]))
    assert encoder.uses["c"].startswith("dropped") and "Dropped the text 'c'" in encoder.warnings[0]


@pytest.fixture(scope="module")
def model():
    X, y = reviews(150)
    extras = {"pair": [[i % 3, i % 5] for i in range(150)], "some": [[1, 2], [3], []] * 50}
    return AutoRegressor(SpectralRegressor("linear")).fit(X.assign(**extras), y)


def test_a_model_uses_the_words_and_comes_back_from_its_file(model, tmp_path):
    X, y = reviews(50, seed=1)
    X = X.assign(pair="[1, 1]", some="[3]")
    assert_array_equal(np.sign(model.predict(X)), y)
    save(model, tmp_path / "model")
    assert_array_equal(load(tmp_path / "model").predict(X), model.predict(X))


@pytest.mark.parametrize(
    ("position", "field", "change"),
    [
        (0, "scales", lambda values: values[:-1]),
        (0, "scales", lambda values: values * np.nan),
        (0, "n_sources", lambda values: values[:-1]),
        (0, "terms", lambda terms: [terms[1], *terms[1:]]),
        (0, "terms", lambda terms: [1, *terms[1:]]),
        (0, "n_sources", lambda values: values[::-1].copy()),
        (1, "mean", lambda values: values[:-1]),
        (1, "mean", lambda values: values * np.nan),
        (1, "scales", lambda values: values[:-1]),
        (2, "parts", lambda parts: parts[:-1]),
    ],
)
def test_a_damaged_coding_is_refused(model, position, field, change, tmp_path):
    save(model, path := tmp_path / "model")
    tree, tensors, _ = container.read_file(path)
    encoder = tree["fields"]["_predictor_"]["fields"]["encoder"]
    holder = encoder["fields"]["columns"][position]["fields"]["coding"]["fields"]
    if isinstance(holder[field], dict):
        holder, field = tensors, holder[field]["tensor"]
    holder[field] = change(holder[field])
    container.write_file(path, tree, tensors)
    with pytest.raises(ValueError, match="is damaged"):
        load(path)


def test_a_stream_larger_than_its_sample(shrink):
    shrink(MOST_AUTO_ROWS=200, PILOT_ROWS=100)
    batches = [reviews(150, seed) for seed in range(4)]
    model = AutoRegressor(SpectralRegressor("linear")).fit_batches(batches)
    X, y = reviews(50, seed=4)
    assert_array_equal(np.sign(model.predict(X)), y)
