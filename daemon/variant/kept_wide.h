// The tensors that transformers 5.17 keeps in float32 when it runs a model in 16 bits.
// tests/engines/test_narrowing.py compares this table with the installed transformers.
#pragma once

#include <array>
#include <string_view>

namespace weightd::variant {

// Each list has parts of tensors' names, with spaces between. transformers renames some tensors as
// it loads them, so a list has both its own names and those that checkpoints store.
struct KeptWide {
  std::string_view model_type;
  std::string_view in_f16;
  std::string_view in_both;
};

// clang-format off
inline constexpr auto kKeptWide = std::to_array<KeptWide>({
    {"afmoe",
     "expert_bias input_layernorm k_norm norm post_attention_layernorm post_mlp_layernorm "
     "pre_mlp_layernorm q_norm",
     ""},
    {"axk1", "", "e_score_correction_bias"},
    {"axk2", "indexer.weights_proj", "e_score_correction_bias"},
    {"blip-2", "qformer query_tokens", ""},
    {"deepseek_v3", "", "e_score_correction_bias"},
    {"deepseek_v32", "indexer.weights_proj", "e_score_correction_bias"},
    {"deepseek_v4",
     "self_attn.compressor.gate_proj self_attn.compressor.indexer.gate_proj "
     "self_attn.compressor.indexer.kv_proj self_attn.compressor.indexer.scorer.weights_proj "
     "self_attn.compressor.kv_proj compressor.wgate compressor.wkv indexer.weights_proj",
     "attn_hc e_score_correction_bias ffn_hc hc_head input_layernorm kv_norm norm "
     "position_bias post_attention_layernorm q_a_norm sinks "
     ".ape attn_sink gate.bias hc_attn_ hc_ffn_"},
    {"dots1", "", "e_score_correction_bias"},
    {"ernie4_5_moe", "", "gate.weight moe_statics"},
    {"ernie4_5_vl_moe", "", "gate.weight moe_statics"},
    {"ernie4_5_vl_moe_text", "", "gate.weight moe_statics"},
    {"ernie4_5_vl_moe_vision", "", "gate.weight moe_statics"},
    {"esmfold2",
     "",
     "boundaries distogram_head fourier norm.bias norm.weight norm_mix norm_single norm_start"},
    {"exaone_moe", "", "e_score_correction_bias"},
    {"glm4_moe", "", "e_score_correction_bias"},
    {"glm4_moe_lite", "", "e_score_correction_bias"},
    {"glm4v_moe", "", "e_score_correction_bias"},
    {"glm4v_moe_text", "", "e_score_correction_bias"},
    {"glm4v_moe_vision", "", "e_score_correction_bias"},
    {"glm5_next", "", "A_log conv1d dt_bias e_score_correction_bias"},
    {"glm5_next_text", "", "A_log conv1d dt_bias e_score_correction_bias"},
    {"glm5_next_vision", "", "A_log conv1d dt_bias e_score_correction_bias"},
    {"glm_moe_dsa", "indexer.weights_proj", "e_score_correction_bias"},
    {"gpt_oss", "input_layernorm norm post_attention_layernorm", ""},
    {"granite_speech5_ctc", "", "conv.norm"},
    {"granite_speech5_encoder", "", "conv.norm"},
    {"hy_v3", "", "e_score_correction_bias expert_bias"},
    {"hy_v4",
     "",
     "base e_score_correction_bias fn hc_base hc_fn hc_scale k_norm lm_head scale sinks "
     "weights_proj learnable_sink_param"},
    {"inkling_mm_model", "", "attn_sconv k_sconv mlp_sconv v_sconv"},
    {"inkling_text", "", "attn_sconv k_sconv mlp_sconv v_sconv"},
    {"instructblip", "query_tokens", ""},
    {"instructblipvideo", "query_tokens", ""},
    {"kyutai_speech_to_text", "", "codec_model"},
    {"longcat_flash", "classifier.weight", ""},
    {"mimo_v2_flash", "", "e_score_correction_bias"},
    {"mt5", "wo", ""},
    {"nemotron_h", "", "e_score_correction_bias"},
    {"openai_privacy_filter", "", "sinks"},
    {"pop2piano", "wo", ""},
    {"rwkv", "time_decay time_first", ""},
    {"slanext", "", "structure_attention_cell structure_generator"},
    {"solar_open", "", "e_score_correction_bias"},
    {"t5", "wo", ""},
    {"udop", "wo", ""},
    {"umt5", "wo", ""},
    {"voxtral", "", "embed_positions"},
});
// clang-format on

}  // namespace weightd::variant
