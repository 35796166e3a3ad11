# BERT's published recipe for MRPC (Devlin et al., 2019). Run it with:
#   finetide run data/mrpc-bert.yaml
name: mrpc-bert
data:
  source: mrpc
model:
  checkpoint: google-bert/bert-base-uncased
train:
  recipe: classic
  batch_size: 32
  learning_rate: 2e-5
  epochs: 3
  keep: last
