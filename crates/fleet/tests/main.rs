//! The PostgreSQL store: the suite that every store passes, and then its own faults.

macro_rules! for_each_store {
    ($($test:ident),* $(,)?) => {$(
        mod $test {
            use super::*;

            #[test]
            fn in_postgres() {
                let store = crate::database::Database::new().store();
                let reply = |task: &TaskId, name: &str| {
                    let (.., content) = store.replies(task, 0).unwrap().into_iter().find(|it| it.1 == name)?;
                    String::from_utf8(content).ok()
                };
                $test(Subject { store: &store, reply: &reply });
            }
        }
    )*};
}

#[path = "../../store/tests/contract.rs"]
mod contract;
mod database;
mod faults;
#[path = "../../store/tests/owner.rs"]
mod owner;
