mod options;

pub use options::{BadSetting, Config, Env, Options};
