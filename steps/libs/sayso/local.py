"""All that the scripts in a recipe's local/ import. Users hold copies of those, so these names are stable."""

from sayso.core.errors import SaysoError
from sayso.core.paths import is_directory, is_file, list_matching_paths, path_exists
from sayso.core.script import Parser, run_main
from sayso.corpus.background import add_background_option, copy_background
from sayso.corpus.download import download_corpus
from sayso.corpus.lists import AudioFileIndex, make_protocol_from_lists, read_indexed_set
from sayso.corpus.manifest import read_manifest, read_speaker_directories
from sayso.corpus.patterns import read_utterances_by_pattern
from sayso.corpus.protocol import CorpusProtocol, ProtocolSettings, split_speakers
from sayso.corpus.recipe import (
    add_protocol_options,
    check_lexicon_coverage,
    make_min_int_parser,
    make_recipe_parser,
    prepare_data_tree,
)
from sayso.corpus.synthetic import CorpusSize, generate_corpus
from sayso.corpus.tree import write_data_tree, write_evaluation_set, write_train_set
from sayso.corpus.utterance import Utterance, find_audio_files, make_id, make_wav_scp_entry
from sayso.io.atomic import write_atomically, write_text
from sayso.io.audio import read_audio, write_wav
from sayso.io.costs import Costs, write_costs
from sayso.io.data.directory import GENDERS
from sayso.io.lexicon import Lexicon, fold_text, read_lexicon, write_lexicon
from sayso.io.tables import decode_text, format_examples, read_lines, read_table, write_table
from sayso.io.trials import Trials, find_trial_location, read_scores, read_trials

__all__ = [
    "GENDERS",
    "AudioFileIndex",
    "CorpusProtocol",
    "CorpusSize",
    "Costs",
    "Lexicon",
    "Parser",
    "ProtocolSettings",
    "SaysoError",
    "Trials",
    "Utterance",
    "add_background_option",
    "add_protocol_options",
    "check_lexicon_coverage",
    "copy_background",
    "decode_text",
    "download_corpus",
    "find_audio_files",
    "find_trial_location",
    "fold_text",
    "format_examples",
    "generate_corpus",
    "is_directory",
    "is_file",
    "list_matching_paths",
    "make_id",
    "make_min_int_parser",
    "make_protocol_from_lists",
    "make_recipe_parser",
    "make_wav_scp_entry",
    "path_exists",
    "prepare_data_tree",
    "read_audio",
    "read_indexed_set",
    "read_lexicon",
    "read_lines",
    "read_manifest",
    "read_scores",
    "read_speaker_directories",
    "read_table",
    "read_trials",
    "read_utterances_by_pattern",
    "run_main",
    "split_speakers",
    "write_atomically",
    "write_costs",
    "write_data_tree",
    "write_evaluation_set",
    "write_lexicon",
    "write_table",
    "write_text",
    "write_train_set",
    "write_wav",
]
