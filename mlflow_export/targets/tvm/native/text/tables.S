/* The tokenizer's tables, from a folder on the include path. */
    .section .rodata.mlx_tokenizer, "a", %progbits
    .balign 4
    .globl mlx_tokenizer_tables
    .hidden mlx_tokenizer_tables
mlx_tokenizer_tables:
    .incbin "tokenizer.bin"

    .section .note.GNU-stack, "", %progbits
