//! How BERT's relatives differ from it, which is mostly in their names for things.

pub struct Family {
    /// What the encoder's tensors begin with in a checkpoint that also has a head.
    prefix: &'static str,
    pub blocks: &'static str,
    /// In the order of the fields of `Block`.
    pub block_parts: [&'static str; 8],
    pub keys: Keys,
    pub has_token_types: bool,
    /// Whether positions begin after the padding token's id, and pass over that token.
    pub counts_from_padding: bool,
    /// Whether attention adds a learned number for how far apart a query and a key are.
    pub has_distance_bias: bool,
}

/// The names of settings in `config.json`.
pub struct Keys {
    pub layers: &'static str,
    pub heads: &'static str,
    pub hidden_size: &'static str,
    pub feed_forward_size: &'static str,
    pub activation: &'static str,
}

/// By `model_type`.
pub const FAMILIES: [(&str, &Family); 5] =
    [("bert", &BERT), ("distilbert", &DISTILBERT), ("mpnet", &MPNET), ("roberta", &ROBERTA), ("xlm-roberta", &ROBERTA)];

const BERT: Family = Family {
    prefix: "bert.",
    blocks: "encoder.layer",
    block_parts: [
        "attention.self.query",
        "attention.self.key",
        "attention.self.value",
        "attention.output.dense",
        "attention.output.LayerNorm",
        "intermediate.dense",
        "output.dense",
        "output.LayerNorm",
    ],
    keys: Keys {
        layers: "num_hidden_layers",
        heads: "num_attention_heads",
        hidden_size: "hidden_size",
        feed_forward_size: "intermediate_size",
        activation: "hidden_act",
    },
    has_token_types: true,
    counts_from_padding: false,
    has_distance_bias: false,
};

const ROBERTA: Family = Family { prefix: "roberta.", counts_from_padding: true, ..BERT };

const MPNET: Family = Family {
    prefix: "mpnet.",
    block_parts: [
        "attention.attn.q",
        "attention.attn.k",
        "attention.attn.v",
        "attention.attn.o",
        "attention.LayerNorm",
        "intermediate.dense",
        "output.dense",
        "output.LayerNorm",
    ],
    has_token_types: false,
    has_distance_bias: true,
    ..ROBERTA
};

const DISTILBERT: Family = Family {
    prefix: "distilbert.",
    blocks: "transformer.layer",
    block_parts: [
        "attention.q_lin",
        "attention.k_lin",
        "attention.v_lin",
        "attention.out_lin",
        "sa_layer_norm",
        "ffn.lin1",
        "ffn.lin2",
        "output_layer_norm",
    ],
    keys: Keys {
        layers: "n_layers",
        heads: "n_heads",
        hidden_size: "dim",
        feed_forward_size: "hidden_dim",
        activation: "activation",
    },
    has_token_types: false,
    ..BERT
};

impl Family {
    /// The encoder's name for a checkpoint's tensor. It has none for those of a head, or for stored lists of ids.
    pub fn encoder_name(&self, name: &str) -> Option<String> {
        let name = name.strip_prefix(self.prefix).unwrap_or(name);
        let is_encoder = ["embeddings.", "encoder.", self.blocks].iter().any(|start| name.starts_with(start));
        // The oldest checkpoints keep TensorFlow's names.
        (is_encoder && !name.ends_with("_ids")).then(|| name.replace(".gamma", ".weight").replace(".beta", ".bias"))
    }
}
