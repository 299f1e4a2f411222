//! `--token-auth-file`. Only hashes of the tokens are kept.

use std::sync::Arc;

use foldhash::HashMap;

use super::user::{User, UserInfo};
use crate::tls::{self, Digest};

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error(
    "line {0} must have a token, a user name and a UID, separated by commas, then optionally \"GROUP,GROUP\""
)]
pub(crate) struct Error(u64);

#[derive(Debug, Default)]
pub(crate) struct TokenFile(HashMap<Digest, Arc<User>>);

impl TokenFile {
    pub(crate) fn parse(text: &str) -> Result<Self, Error> {
        let line =
            |position: Option<&csv::Position>| Error(position.map_or(0, csv::Position::line));
        let mut users = HashMap::default();
        for record in csv::ReaderBuilder::new()
            .has_headers(false)
            .flexible(true)
            .from_reader(text.as_bytes())
            .records()
        {
            let record = record.map_err(|error| line(error.position()))?;
            match record.iter().collect::<Vec<_>>()[..] {
                // A quote that is never closed swallows the lines after it, tokens and all.
                _ if record.as_slice().contains(['\n', '\r', '"']) => {
                    return Err(line(record.position()));
                }
                [blank] if blank.trim().is_empty() => {}
                ["", _, _, ..] => {}
                [token, name, uid, ref rest @ ..] if !name.is_empty() => {
                    let groups = rest
                        .first()
                        .into_iter()
                        .flat_map(|groups| groups.split(','))
                        .filter(|group| !group.is_empty());
                    let info = UserInfo {
                        username: name.into(),
                        uid: uid.into(),
                        groups: groups.map(Into::into).collect(),
                        ..UserInfo::default()
                    };
                    users.insert(tls::sha256(token.as_bytes()), User::authenticated(info));
                }
                _ => return Err(line(record.position())),
            }
        }
        Ok(Self(users))
    }

    pub(crate) fn get(&self, token: &Digest) -> Option<&Arc<User>> {
        self.0.get(token)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn errors_name_the_line_and_no_token() {
        assert_eq!(TokenFile::parse("a,b,c\nsecret,d\n").err(), Some(Error(2)));
        assert_eq!(
            TokenFile::parse("a,b,c,\"g\nsecret,d,e\n").err(),
            Some(Error(1))
        );
        assert!(
            TokenFile::parse(",b,c\n \n")
                .unwrap()
                .get(&tls::sha256(b""))
                .is_none()
        );
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn rows_come_back(token in "[a-z.]{1,9}", name in "[a-zé:]{1,9}", mut groups in prop::collection::vec("[a-z]{1,4}", 0..4)) {
            let file = TokenFile::parse(&format!("X,y,z\r\n{token},{name},7,\"{}\"\r\n", groups.join(","))).unwrap();
            groups.push("system:authenticated".into());
            let expected = UserInfo { username: name, uid: "7".into(), groups, ..UserInfo::default() };
            prop_assert_eq!(&file.get(&tls::sha256(token.as_bytes())).unwrap().info, &expected);
        }
    }
}
