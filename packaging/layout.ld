/*
 * Keeps the code that the operator does not run, or runs on one cloud only, apart from the rest.
 *
 * Linux maps the pages around each one that is touched, so code that is mixed in with running code
 * is resident too. The patterns match mangled names. One that matches too much or too little costs
 * only memory.
 */
SECTIONS {
  /* From more used to less. A function goes with the first pattern that it matches. */
  .text.apart : {
    /* These would match below, but do run. Equal functions are merged under any one's name. */
    *(.text._ZN4core3ptr* .text.*alloc..raw_vec* .text.*tracing_core* .text.*tracing_subscriber*)
    *(.text.*clap_builder* .text.*10peerkeeper3cli9variables* .text.*10peerkeeper3cli5parse*)
    /* What all clouds share. */
    *(.text.*peerkeeper[.0-9]*cloud* .text.*peerkeeper_protocol[.0-9]*cloud*)
    /* A kubeconfig or a manifest. */
    *(.text.*serde_saphyr* .text.*granit_parser*)
    /* One cloud. */
    *(.text.*peer_sync* .text.*operator[.0-9]*aws*)
    *(.text.*aws_sdk* .text.*aws_smithy* .text.*aws_config* .text.*aws_runtime* .text.*aws_sigv4*)
    *(.text.*azure* .text.*gcp* .text.*typespec* .text.*google_cloud* .text.*reqwest* .text.*router_writer*)
    /* Generic code that seldom runs. */
    *(.text.*core..fmt..Debug* .text._ZN4core5slice4sort8unstable*)
    *(.text._ZN4core5slice4sort6stable9quicksort* .text._ZN4core5slice4sort6stable5drift*)
    /* The subcommands, and reading a journal back. */
    *(.text.*10peerkeeper3cli[0-24-9]* .text.*peerkeeper..cli..[b-z]*)
    *(.text.*peerkeeper_protocol[.0-9]*model* .text.*peerkeeper_protocol[.0-9]*doctor*)
    *(.text.*peerkeeper_protocol[.0-9]*diagnosis* .text.*peerkeeper_protocol[.0-9]*trace*)
    *(.text.*serde_core..de..Deserialize*peerkeeper_protocol..operator*)
    *(.text.*peerkeeper_protocol..operator*serde_core..de..*)
    *(.text.*schemars* .text.*apiextensions* .text.*clap_complete* .text.*comfy_table* .text.*indicatif*)
    *(.text.*miniz_oxide* .text.*encoding_rs* .text._ZN3tar*)
    /* What dependencies bring along. */
    *(.text._ZN2h2* .text.*$h2..* .text.*hyper5proto2h2* .text.*hyper..proto..h2*)
    *(.text.*regex_automata* .text.*regex_syntax* .text.*aho_corasick* .text.*jsonpath_rust* .text.*pest*)
    *(.text.*gimli* .text.*addr2line* .text.*rustc_demangle*)
  }
} INSERT AFTER .text;
