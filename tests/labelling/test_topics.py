import numpy as np

from finetide.labelling.topics import WordWeights, group_by_topic


def test_each_topic_begins_with_its_most_typical_row():
    vectors = np.array([[0.0], [10], [1], [12], [3], [11]])
    topics = group_by_topic(vectors, 2, restarts=2)
    assert sorted(topic.tolist() for topic in topics) == [[2, 0, 4], [5, 1, 3]]


def test_rows_that_are_all_the_same_make_one_topic():
    [topic] = group_by_topic(np.ones((5, 2)), 3, restarts=1)
    assert topic.tolist() == [0, 1, 2, 3, 4]


def test_a_topic_is_named_by_what_sets_it_apart():
    texts = ["Hello, I've lost my card", "hello card 12", "Hello parcel", "hello 包裹", "?!"]
    weights = WordWeights.fit(texts)
    assert weights.telling_words(np.array([0, 1]))[:2] == ["card", "lost"]
    assert weights.telling_words(np.array([3]))[:2] == ["包", "裹"]
    assert weights.telling_words(np.array([4])) == []


def test_a_word_with_vowel_signs_stays_whole():
    assert WordWeights.fit(["किताब।", "other"]).telling_words(np.array([0])) == ["किताब"]


def test_texts_with_no_words_have_no_telling_ones():
    assert WordWeights.fit(["12", "the"]).telling_words(np.array([0])) == []
