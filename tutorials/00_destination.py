# %% [markdown]
# # 0. The destination
#
# In this course you write a program that learns to translate. Nobody gives it a dictionary or a
# rule of grammar. It is shown sentences and their translations, and it works out the rest. The
# program is a **Transformer**, the design from the paper "Attention Is All You Need" (Vaswani and
# others, 2017) on which today's language models are built.
#
# This chapter runs the finished program, so that you can see where you are going. It has no
# exercise, and you need not follow its code yet. By its end you will be able to:
#
# - train a translator, and try it on a sentence of your own;
# - say what a model's weights, its loss and its training are;
# - name the parts of a Transformer, and say what each is for;
# - set up the file in which you will write your own.
#
# ## The examples
#
# The program learns from pairs of sentences. The English one is the **source**, and its German
# translation is the **target**. Our pairs come from a small made-up grammar, so that learning takes
# seconds instead of hours. You do not need to know any German.

# %%
import textwrap

import numpy as np
from course import begin, drawings, ours, show, subplots, toy

training, held_out = toy.corpus()
print(f"There are {len(training):,} pairs to learn from. Here are three.\n")
for english, german in training[:3]:
    print(f"{english}\n{german}\n")

# %% [markdown]
# Replacing each word by its translation would not work. German puts its verbs in other places, and
# "the" becomes "der", "die", "das", "den" or "dem", depending on the noun and on its role in the
# sentence.
#
# ## A model that knows nothing
#
# A **model** is a function with adjustable numbers in it, which are called its **weights** or
# **parameters**. The line $y = ax + b$ is a model with two weights, $a$ and $b$. A **neural
# network** is a model made of many simple stages, called **layers**, each of which works on the
# result of the one before. A Transformer is one kind of neural network.
#
# A model computes with numbers, so we first list every word in the examples. That list is the
# **vocabulary**, and a word's place in it is the word's **id**. Then we make a Transformer with
# random weights, and ask it to translate. `ours` is the finished program.
#
# **Predict:** will it write German, English, or neither?

# %%
vocabulary = ours.new_vocabulary([ours.words_of(text) for pair in training for text in pair])
untrained = ours.new_model(len(vocabulary), np.random.default_rng(0))
weights = sum(w.data.size for w in ours.parameters(untrained).values())
print(f"The vocabulary has {len(vocabulary)} entries, and the model has {weights:,} weights.")

sentence = "The dog sees the cat."
source = ours.words_of(sentence)
print("words:", source)
print("ids:  ", [vocabulary[word] for word in source])
print("translation:", *ours.translate(source, vocabulary, untrained))

# %% [markdown]
# The result is nonsense. All the machinery of a translator is there, but its weights are wrong.
#
# ## Training
#
# **Training** is the search for better weights. It repeats one **step** many times:
#
# 1. Take a few pairs from the examples. They are called a **batch**.
# 2. Let the model predict each word of their targets, and measure how badly it did with one number,
#    the **loss**.
# 3. Work out, for every weight, how the loss would change if that weight rose a little. These
#    slopes together are the **gradient**.
# 4. Move every weight a little in the direction that lowers the loss.
#
# The next block of code, or **cell**, takes 450 such steps, which needs about 20 seconds.

# %%
translator = toy.train_translator(ours, steps=450)
print(sentence, "->", translator.translate(sentence))
assert translator.translate(sentence) == "Der Hund sieht die Katze."

figure, axes = subplots(width=6.5, height=2.8)
axes.plot(range(1, len(translator.losses) + 1), translator.losses)
axes.set(xlabel="step", ylabel="loss", ylim=(0, None))
show(figure, "The loss falls as the model trains. It is jagged because every batch is different.")

# %% [markdown]
# That translation is right. The model's code is the same as before, and only its weights differ.
# The loss levels off above 0 because we teach the model never to be quite certain, for a reason
# that chapter 5 gives.
#
# Has it learned to translate, or has it only memorised the examples? To find out, we kept some
# pairs out of training. They are called **held-out** data. We count a translation as right only if
# it matches the target exactly.

# %%
tests = held_out[:50]
outputs = [translator.translate(english) for english, _ in tests]
for (english, german), output in zip(tests[:3], outputs, strict=False):
    print(f"source: {english}\ntarget: {german}\nmodel:  {output}\n")
right = sum(output == german for (_, german), output in zip(tests, outputs, strict=True))
print(f"{right} of {len(tests)} sentences that it has never seen are exactly right.")
assert right > len(tests) / 2 and not set(tests) & set(training)

# %% [markdown]
# ## Try a sentence of your own
#
# The model knows only the words in its examples. These are the English ones. A word with a capital
# letter counts as a different word.

# %%
known = {word for english, _ in training for word in ours.words_of(english)}
for title, kind in ("With a capital", str.istitle), ("Without", str.islower):
    print(textwrap.fill(f"{title}: {' '.join(sorted(filter(kind, known)))}", 88), end="\n\n")

# %% [markdown]
# Add your sentences to the list below, each with its full stop. To do that, edit
# `tutorials/00_destination.py` and run it again. In a notebook, rerun just this cell.

# %%
sentences = [
    "Today the girl reads a book.",
    "I know that the horse sleeps in the garden.",
    "The dog sees the elephant.",
]
for text in sentences:
    print(text, "->", translator.translate(text))
    if unknown := [word for word in ours.words_of(text) if word not in known]:
        print("    The model does not know:", *unknown)

# %% [markdown]
# The model has never met an elephant, yet it writes a sentence all the same. It has no way to say
# "I do not know". Try also a question, or a two-word sentence. The examples have neither, and a
# model is reliable only on sentences like those that it was trained on.
#
# ## One word at a time
#
# The model does not write a whole sentence at once. It answers a smaller question: given the source
# and the target so far, how probable is each word of the vocabulary as the next one? To translate,
# the program starts from the marker "(start)", adds a probable word, and asks again, until the word
# that it adds is the marker "(end)".
#
# **Predict:** after "(start) Der Hund", the right word is "sieht" (sees). Roughly what probability
# would a blind guess give it?


# %%
def next_word_probabilities(model, so_far):
    source_ids = ours.to_ids([source], vocabulary)
    target_ids = np.array([[vocabulary[word] for word in so_far]])
    memory = ours.encode(source_ids, model)
    states = ours.decode(target_ids, memory, source_ids, model)
    logits = ours.to_logits(states, model)
    return ours.softmax(logits.data[0, -1])


figure, panels = subplots(2, width=8, height=2.5)
models = {"Before training": untrained, "After training": translator.model}
for axes, (title, model) in zip(panels, models.items(), strict=True):
    p = next_word_probabilities(model, ["(start)", "Der", "Hund"])
    print(f"{title}, the probability of 'sieht' is {p[vocabulary['sieht']]:.3f}.")
    best = np.argsort(p)[-5:]
    bars = axes.barh(np.array(list(vocabulary))[best], p[best], color=drawings.COLOURS["output"])
    axes.bar_label(bars, fmt="%.3f", padding=3)
    axes.set(title=title, xlabel="probability", xlim=(0, 1.15))
print(f"A blind guess gives it 1 / {len(vocabulary)} = {1 / len(vocabulary):.3f}.")
show(figure, "These are the five most probable words after “Der Hund”, before and after training.")

# %% [markdown]
# ## The whole model in one drawing
#
# The drawing shows what happens inside `next_word_probabilities`. Later chapters show it again,
# with the part that they build highlighted, and each part always keeps its colour.

# %%
show(
    drawings.architecture(),
    "The Transformer is read from the bottom up. Each box names the chapter in which you build it.",
)

# %% [markdown]
# The left half is the **encoder**, which reads the source. Follow it upwards.
#
# 1. The **embedding** replaces each word's id by a list of 64 numbers, a **vector**, which it looks
#    up in a table. The table's entries are weights, so training decides what they are.
# 2. **Add positions** mixes into each vector a pattern that says where its word stands. Without it,
#    the encoder could not tell "the dog sees the cat" from "the cat sees the dog".
# 3. In **attention**, each word gathers information from the words that matter to it. This is how
#    "the" can find out which noun it belongs to. It is called **self-attention** when the words
#    look at their own sentence.
# 4. The **feed-forward** network then works on each word's vector separately, to make use of what
#    attention gathered.
# 5. **Add & norm** follows each of those two. It adds the part's result to the part's input, which
#    comes by the arrow round the side, and rescales the sum. That keeps a tall stack trainable.
#
# The grey box is repeated, each time with weights of its own. Our model has two such layers, and
# the paper's has six. Out of the last comes the **memory**: a vector for each source word, which
# describes that word in its sentence.
#
# The right half is the **decoder**, which reads the target so far. It has the same parts, with two
# differences. Its self-attention is **causal**, which means that a word may look at itself and at
# earlier words, but not at later ones. It also has **cross-attention**, in which the target's words
# look at the memory. That is the decoder's only view of the source.
#
# At the top, the model gives every word of the vocabulary a score, called a **logit**, and
# **softmax** turns the scores into probabilities that add up to 1. Those are the bars that you saw.
# A word's score says how well the decoder's last vector matches that word's embedding.
#
# The letters beside the arrows give the **shape** of the array that passes there. For example,
# (B, S, D) means B sentences, each of S words, each of which is D numbers.
#
# ## How the course works
#
# The finished program is [one_file.py](one_file.py). It has about 500 lines, and needs only NumPy.
# You will write the functions that matter in it. In your clone of the project, run:
#
# ```sh
# pip install .
# python tutorials/start.py my_transformer.py
# ```
#
# This makes your own copy of the program, in which those functions are **blanks**. A blank keeps
# its name and its description, and has `raise NotImplementedError` in place of its body. Then, for
# each chapter:
#
# 1. Read it as far as an exercise. Where it says **Predict**, decide what you expect before you
#    look at the output.
# 2. Write that exercise's function in `my_transformer.py`, and save the file.
# 3. Run the chapter, as in `python tutorials/01_derivatives.py`. In a notebook, rerun the cell
#    under the exercise. The `check` there tries your function on several inputs, and gives one of
#    three answers.
#
# | `check` says | What it means | What the chapter runs on |
# |---|---|---|
# | correct! | Your function gave the right results. | Your function |
# | not quite. | It gave a wrong result. A hint follows. | Your function, mistake and all |
# | not yet. | It is still blank. | Ours, which stands in for it |
#
# So you can skip an exercise and come back to it. If you are stuck, its answer is in `one_file.py`.
# A few side exercises are not part of the translator. You write those in the chapter's script, and
# their answers are in the folder `solutions`.
#
# The later chapters take up to a minute to run. To see only the checks of your file, in a few
# seconds, run `python tutorials/grade.py my_transformer.py`. A script opens no figures, so keep the
# chapter's page beside you.
#
# Every later chapter starts by calling `begin`, which loads your file under the name `my` and
# prints a progress line. The line counts the functions that you have written and that pass their
# checks. Run this chapter after `start.py`, and the next cell prints yours.

# %%
my = begin(0)

# %% [markdown]
# This is the route from here.
#
# | Chapters | What you do |
# |---|---|
# | 1 to 3 | You compute gradients automatically, and check them. |
# | 4 | You train a small neural network. |
# | 5 to 9 | You build the parts in the drawing, and join them. |
# | 10 and 11 | You train your Transformer, and it translates your sentence. |
# | 12 to 14 | You write code for a graphics processor (GPU), or for our emulator of one. |
# | 15 to 17 | You repeat the paper's experiments, and meet the models that followed it. |
#
# ### What you need to know
#
# You need to be able to write Python functions, loops, lists and dictionaries, and to read a small
# class. From mathematics you need derivatives and the chain rule, `exp` and `log`, and the product
# of two matrices. It helps to have used NumPy's arrays. You need no machine learning, no GPU and,
# once the project is installed, no internet. The [glossary](../docs/glossary.md) defines the terms.
#
# ## Recap
#
# - A model is a function with weights. With random weights it writes nonsense.
# - Training lowers the loss by moving the weights, a little at each step, as the gradient directs.
# - Held-out data shows whether a model has learned more than its examples.
# - A Transformer's encoder reads the source, and its decoder predicts the target's next word.
# - You write your own in one file, and our functions stand in for those that you have not written.
#
# ## Questions
#
# 1. The untrained and the trained model run the same code. Where is the trained model's knowledge
#    of German kept, and how did it get there?
# 2. Why do we judge the model on held-out sentences, and not on those that it was trained on?
# 3. Suppose that you removed cross-attention from the drawing and trained again. What could the
#    model still learn, and what could it not?
# 4. How many times must the decoder be asked for a next word to write "Der Hund sieht die Katze."?
#    How many times must the encoder run?
#
# **Read next:** skim `translate` and `train` in your file, without trying to follow every line.
# ([one_file.py](one_file.py) has them too, among the answers.) Chapter 1 then starts on the
# question that training rests on: how does a program find a gradient?
