"""The key that a user probably means by an unknown one: by other trainers' words for it, or by its spelling."""

import difflib
import re
from collections.abc import Collection

_OTHER_NAMES = {
    "optim.lr": "learning_rate initial_lr start_lr base_lr max_lr peak_lr rate step_size",
    "optim.weight_decay": "wd l2 l2_penalty regularisation regularization",
    "optim.beta1": "momentum betas",
    "optim.average": "ema swa ema_decay",
    "optim": "optimizer optimiser",
    "schedule": "scheduler lr_scheduler lr_schedule",
    "schedule.factor": "gamma lr_gamma",
    "schedule.drops": "lr_drop milestones",
    "schedule.final": "final_lr end_lr min_lr",
    "schedule.warmup": "warmup_steps warmup_batches",
    "loss.result_weight": "wdl wdl_weight wdl_ratio wdl_proportion lambda start_lambda start_wdl",
    "loss.result_weight_end": "end_lambda end_wdl",
    "loss.scale": "sigmoid_scale scaling",
    "loss.power": "pow_exp exponent",
    "model": "net network arch architecture",
    "model.hidden": "width size hidden_size hidden_dim hl hl_size l1 l1_size ft_out ft_size neurons units accumulator",
    "model.dense": "layers hidden_layers l3",
    "model.king_buckets": "input_buckets",
    "model.output_buckets": "buckets num_buckets layer_stacks",
    "model.activation": "act activation_function",
    "train.batch_size": "batch bs minibatch",
    "train.epochs": "epoch max_epochs num_epochs n_epochs",
    "train.steps": "max_steps num_steps iterations iters batches superbatches end_superbatch",
    "train.val_every": "eval_every val_interval validate_every",
    "train.checkpoint_every": "save_every save_rate save_interval save_epochs network_save_period",
    "train.early_stopping": "early_stop",
    "data.train": "path paths file files dataset datasets data_path data_dir data_root train_data input csv",
    "data.val": "valid validation val_data validation_data validation_datasets",
    "data.holdout": "split val_split validation_split val_fraction",
    "data.workers": "num_workers loader_threads",
    "data.shuffle_rows": "shuffle buffer_size shuffle_buffer",
    "data.teacher": "distil distill",
    "filter.random_skip": "random_fen_skipping",
    "filter.min_ply": "early_fen_skipping",
    "run_dir": "out output out_dir output_dir output_directory log_dir logdir default_root_dir name net_id",
    "resume": "checkpoint ckpt ckpt_path resume_from resume_from_checkpoint",
    "init_from": "pretrained weights finetune resume_from_model",
    "device": "gpu gpus cuda accelerator",
    "threads": "num_threads cores cpus",
    "seed": "random_seed",
}


def _letters(name: str) -> str:
    return re.sub("[^a-z0-9]", "", name.lower())


_KEY_BY_WORD = {_letters(word): key for key, words in _OTHER_NAMES.items() for word in words.split()}


def meant_key(key: str, known: Collection[str]) -> str | None:
    """Try the key's last name as it is, as another word for a key, and then misspelt. Its own group comes first."""
    group, _, name = key.rpartition(".")
    by_name: dict[str, str] = {}
    for each in sorted(known, key=lambda each: (each.rpartition(".")[0] != group, each.count("."))):
        by_name.setdefault(_letters(each.rpartition(".")[2]), each)
    by_name = {word: each for word, each in _KEY_BY_WORD.items() if each in known} | by_name
    close = difflib.get_close_matches(_letters(name), by_name, n=1, cutoff=0.75)
    return by_name[close[0]] if close else next(iter(difflib.get_close_matches(key, known, n=1, cutoff=0.85)), None)
