"""A WordPiece tokenizer inside the library, so that it takes text. native/text/ has the C."""
